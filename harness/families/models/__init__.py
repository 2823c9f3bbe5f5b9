"""`gate.model`: each way in which a model is run, as a target of the masked or the stream family."""
