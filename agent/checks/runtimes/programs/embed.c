/* A program that has Python inside: linked with it, or with LIBRARY defined, loading it late. */

#include <dlfcn.h>

int Py_BytesMain(int argc, char **argv);

int
main(int argc, char **argv) {
#ifdef LIBRARY
	void *python = dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL);
	return ((int (*)(int, char **))dlsym(python, "Py_BytesMain"))(argc, argv);
#else
	return Py_BytesMain(argc, argv);
#endif
}
