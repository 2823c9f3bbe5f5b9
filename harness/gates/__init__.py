"""Built-in gates: one file for each project. They use only the public interface, so a fork can copy one."""
