"""The native back end: from linalg to vector machine code, run in one call on all cores."""
