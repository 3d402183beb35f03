"""Objects from outside a trace: reads become guards, and writes are held back."""
