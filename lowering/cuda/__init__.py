"""The cuda back end: from the loop IR to Triton kernels, launched through the CUDA driver."""
