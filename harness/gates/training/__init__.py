"""How the gates of verl, TRL, Liger Kernel and OpenRLHF call their projects."""
