"""The pools that the gates of vLLM and SGLang declare. Each drives an engine's real classes as its caller does."""
