/* Native code for Python's ctypes, for JNI and for a Node add-on. It keeps what it allocates. */

#include <stdlib.h>

void *volatile kept;

__attribute__((noinline)) void
native_hold(size_t size) {
	kept = malloc(size);
}

void
native_call_back(void (*callback)(void)) {
	callback();
	kept = NULL;
}

/* JNI: its table of functions has GetStaticMethodID at 113, and CallStaticVoidMethod at 141. */
typedef void (*const *const *env_t)(void);

void
Java_shop_Known_holdNatively(env_t env, void *class, int size) {
	(void)env;
	(void)class;
	native_hold((size_t)size);
	kept = NULL;
}

void
Java_shop_Known_callBack(env_t env, void *class) {
	void *method = ((void *(*)(env_t, void *, const char *, const char *))(*env)[113])(
	    env, class, "calledBack", "()V");
	((void (*)(env_t, void *, void *, ...))(*env)[141])(env, class, method);
	kept = NULL;
}

/* Node-API: the module is one function. */
int napi_create_function(void *env, const char *name, size_t len, void *(*call)(void *, void *),
    void *data, void **result) __attribute__((weak));

static void *
addon_hold(void *env, void *call) {
	(void)env;
	(void)call;
	native_hold((size_t)16 << 20);
	return NULL;
}

void *
napi_register_module_v1(void *env, void *exports) {
	napi_create_function(env, "hold", 4, addon_hold, NULL, &exports);
	return exports;
}
