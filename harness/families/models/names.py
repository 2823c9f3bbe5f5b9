"""What a model's targets and its table both name. The command line loads this, so it imports no torch."""

WAYS = ("right", "left", "packed", "cached", "generate")
LEAKS_BY_POSITIONS = "packed rows leak if only position_ids are given, as many trainers give them"
