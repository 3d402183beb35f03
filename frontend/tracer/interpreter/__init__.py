"""An interpreter of CPython's bytecode, whose frames are plain data."""
