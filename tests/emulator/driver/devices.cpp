// Devices, and the contexts that each thread has made current.
#include <cstdio>
#include <map>

#include "driver.h"

namespace {

std::map<int, CUctx_st> primary_contexts;
thread_local std::vector<CUcontext> context_stack;

int device_count() { return atoi(setting("EMULATOR_DEVICES", "1")); }

void check_device(CUdevice device) {
    if (device < 0 || device >= device_count())
        fail(CUDA_ERROR_INVALID_DEVICE, format("there is no device %d", device));
}

int attribute_value(CUdevice_attribute attribute) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_INTEGRATED: return enabled("EMULATOR_INTEGRATED");
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return compute_capability() / 10;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return compute_capability() % 10;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
        case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return 65536;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 1536;
        case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 8;
        case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
        case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1000000;
        case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 128;
        case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
        case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
        case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
        case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT: return 1;
        default: return 0;
    }
}

void release(CUcontext context) {
    if (context->references == 0) fail(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--context->references > 0) return;
    synchronise_context(context);
    release_memory(context);
    clear_fault();
}

}  // namespace

int compute_capability() {
    int major = 0, minor = 0;
    const char* usual = enabled("EMULATOR_INTEGRATED") ? "8.7" : "8.9";
    sscanf(setting("EMULATOR_CAPABILITY", usual), "%d.%d", &major, &minor);
    return major * 10 + minor;
}

size_t total_memory_bytes() { return size_t(atoi(setting("EMULATOR_MEMORY_MB", "8192"))) << 20; }

CUcontext current_context() {
    if (context_stack.empty()) fail(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    if (context_stack.back()->references == 0)
        fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context has been released");
    return context_stack.back();
}

EXPORT CUresult cuDeviceGetCount(int* count) {
    return call([&] { *count = device_count(); });
}

EXPORT CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return call([&] {
        check_device(ordinal);
        *device = ordinal;
    });
}

EXPORT CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    return call([&] {
        check_device(device);
        snprintf(name, length, "%s", setting("EMULATOR_GPU_NAME", "Emulated GPU"));
    });
}

EXPORT CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
    return call([&] { snprintf(id, length, "0000:%02X:00.0", device + 1); });
}

EXPORT CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return call([&] {
        check_device(device);
        *value = attribute_value(attribute);
    });
}

EXPORT CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) {
    return call([&] {
        *major = compute_capability() / 10;
        *minor = compute_capability() % 10;
    });
}

EXPORT CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
    return call([&] { *bytes = total_memory_bytes(); });
}

EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return call([&] {
        check_device(device);
        *context = &primary_contexts[device];
        (*context)->device = device;
        (*context)->references++;
    });
}

EXPORT CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return call([&] { release(&primary_contexts[device]); });
}

EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
    return call([&] {
        *flags = 0;
        *active = primary_contexts[device].references > 0;
    });
}

#if CUDA_VERSION >= 13000
EXPORT CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
#else
EXPORT CUresult cuCtxCreate(CUcontext* context, unsigned, CUdevice device) {
#endif
    return call([&] {
        check_device(device);
        *context = new CUctx_st{device, 1};
        context_stack.push_back(*context);
    });
}

EXPORT CUresult cuCtxDetach(CUcontext context) {
    return call([&] {
        release(context);
        if (!context_stack.empty() && context_stack.back() == context) context_stack.pop_back();
    });
}

EXPORT CUresult cuCtxPushCurrent(CUcontext context) {
    return call([&] { context_stack.push_back(context); });
}

EXPORT CUresult cuCtxPopCurrent(CUcontext* context) {
    return call([&] {
        if (context_stack.empty()) fail(CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
        if (context) *context = context_stack.back();
        context_stack.pop_back();
    });
}

EXPORT CUresult cuCtxSetCurrent(CUcontext context) {
    return call([&] {
        if (!context_stack.empty()) context_stack.pop_back();
        if (context) context_stack.push_back(context);
    });
}

EXPORT CUresult cuCtxGetCurrent(CUcontext* context) {
    return call([&] { *context = context_stack.empty() ? nullptr : context_stack.back(); });
}

EXPORT CUresult cuCtxGetDevice(CUdevice* device) {
    return call([&] { *device = current_context()->device; });
}

EXPORT CUresult cuCtxSynchronize() {
    return call([&] {
        refuse_during_any_capture(current_context(), "synchronising the context");
        counters.synchronisations++;
        synchronise_context(current_context());
        report_fault();
    });
}
