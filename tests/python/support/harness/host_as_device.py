"""Host memory that passes for a GPU's, on which Triton's interpreter runs kernels in place."""


class HostAsDevice:
    def __init__(self, array):
        self._array = array

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        return self._array.__dlpack__()
