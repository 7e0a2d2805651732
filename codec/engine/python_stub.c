// setuptools builds the library as an extension module, and on Windows insists that it export this.
// Python never calls it: the library is opened with ctypes.

void *PyInit__engine(void) { return 0; }
