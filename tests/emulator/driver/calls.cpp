// What every driver call goes through: the lock, errors, settings and counters.
#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "driver.h"

Counters counters;

// Generated from cuda.h.
const char* error_name(int code);
const char* versioned_symbol(const char* name);

namespace {

std::recursive_mutex driver_mutex;
bool initialised = false;
Failure fault{CUDA_SUCCESS, ""};
thread_local Failure last_failure{CUDA_SUCCESS, ""};

// pycuda keeps the GIL through most calls, while the lock's holder may need it to run the
// network. So whoever has to wait for the lock gives up the GIL meanwhile.
void lock_driver() {
    if (driver_mutex.try_lock()) return;
    static auto holds_gil = (int (*)())dlsym(RTLD_DEFAULT, "PyGILState_Check");
    static auto release_gil = (void* (*)())dlsym(RTLD_DEFAULT, "PyEval_SaveThread");
    static auto take_gil = (void (*)(void*))dlsym(RTLD_DEFAULT, "PyEval_RestoreThread");
    void* python_thread = holds_gil && holds_gil() ? release_gil() : nullptr;
    driver_mutex.lock();
    if (python_thread) take_gil(python_thread);
}

}  // namespace

std::string format(const char* pattern, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    return text;
}

void fail(CUresult code, const std::string& detail) { throw Failure{code, detail}; }

CUresult call(const std::function<void()>& body) {
    lock_driver();
    std::lock_guard<std::recursive_mutex> lock(driver_mutex, std::adopt_lock);
    try {
        if (!initialised) fail(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
        body();
        return CUDA_SUCCESS;
    } catch (const Failure& failure) {
        last_failure = failure;
        return failure.code;
    }
}

// Read at each use, so that a test can change a setting without a new process.
const char* setting(const char* name, const char* fallback) {
    const char* value = getenv(name);
    return value && *value ? value : fallback;
}

bool enabled(const char* name) { return strcmp(setting(name, "0"), "0") != 0; }

static uint64_t random_state;

uint32_t random_below(uint32_t limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return ((random_state >> 32) * limit) >> 32;
}

void record_fault(const Failure& failure) {
    if (faulted()) return;
    fault = failure;
    fprintf(stderr, "emulated GPU: %s\n", failure.detail.c_str());
}

bool faulted() { return fault.code != CUDA_SUCCESS; }

void report_fault() {
    if (faulted()) throw fault;
}

void clear_fault() { fault = {CUDA_SUCCESS, ""}; }

EXPORT void emuSeed(uint64_t seed) { random_state = seed; }

EXPORT void emuCounters(Counters* out) { *out = counters; }

CUresult unsupported(const char* name) {
    last_failure = {CUDA_ERROR_NOT_SUPPORTED, format("the emulator has no %s", name)};
    return last_failure.code;
}

EXPORT CUresult cuInit(unsigned) {
    if (atoi(setting("EMULATOR_DEVICES", "1")) == 0) return CUDA_ERROR_NO_DEVICE;
    if (!initialised) emuSeed(strtoull(setting("EMULATOR_SEED", "0"), nullptr, 10));
    initialised = true;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDriverGetVersion(int* version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGetErrorName(CUresult code, const char** name) {
    *name = error_name(code);
    return CUDA_SUCCESS;
}

// Carries the emulator's diagnosis, so that it shows in pycuda's exception.
EXPORT CUresult cuGetErrorString(CUresult code, const char** text) {
    thread_local std::string message;
    message = error_name(code);
    if (code == last_failure.code && code != CUDA_SUCCESS) message += ": " + last_failure.detail;
    *text = message.c_str();
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                                 CUdriverProcAddressQueryResult* status) {
    static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = dlsym(self, versioned_symbol(name));
    if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

// CUDA's runtime library starts here. With this answer, torch quietly stays on the CPU.
EXPORT CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NO_DEVICE; }
