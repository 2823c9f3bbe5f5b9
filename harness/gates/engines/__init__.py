"""The pools of vLLM's and SGLang's gates. Each drives an engine's real classes as its caller does."""
