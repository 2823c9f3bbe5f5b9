"""Sources, loading, the engine, commands and reports. It knows no family and no project."""
