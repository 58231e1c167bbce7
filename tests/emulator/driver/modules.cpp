// Loading a cubin's host twin, and launching its kernels.
#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <unistd.h>

#include <cstdio>

#include "driver.h"

namespace {

// What the nvcc wrapper appends to a cubin; the source follows it. See emulated_gpu/nvcc.py.
struct Trailer {
    char magic[8];
    char key[32];
    uint32_t capability;
    uint32_t source_bytes;
};

size_t elf_bytes(const char* image) {
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    return std::max(header.e_shoff + header.e_shnum * header.e_shentsize,
                    header.e_phoff + header.e_phnum * header.e_phentsize);
}

std::string host_library(const char* image) {
    if (memcmp(image, ELFMAG, SELFMAG) != 0) fail(CUDA_ERROR_INVALID_IMAGE, "not a cubin");
    size_t cubin_bytes = elf_bytes(image);
    if (strncmp(image + cubin_bytes, "EMULATED", 8) != 0)
        fail(CUDA_ERROR_INVALID_IMAGE, "this cubin was not compiled under the emulator");
    Trailer trailer;
    memcpy(&trailer, image + cubin_bytes, sizeof trailer);
    int built_for = trailer.capability, device = compute_capability();
    if (built_for / 10 != device / 10 || built_for > device)
        fail(CUDA_ERROR_NO_BINARY_FOR_GPU, format("sm_%d code on an sm_%d GPU", built_for, device));

    std::string path = format("%s/%.32s.so", setting("EMULATOR_BUILD", "."), trailer.key);
    if (access(path.c_str(), R_OK) == 0) return path;
    FILE* compiler = popen("\"$EMULATOR_PYTHON\" -S -m emulated_gpu.host_kernels", "w");
    fwrite(image, 1, cubin_bytes + sizeof trailer + trailer.source_bytes, compiler);
    if (pclose(compiler) != 0) fail(CUDA_ERROR_INVALID_IMAGE, "the source does not compile for the host (see stderr)");
    return path;
}

// The list beside the library has its size, then a line for each __shared__ variable.
void read_layout(CUmod_st& module) {
    FILE* file = fopen((module.path + ".layout").c_str(), "r");
    if (!file || fscanf(file, "%zu", &module.image_bytes) != 1)
        fail(CUDA_ERROR_INVALID_IMAGE, "the emulator's cache is damaged: delete it");
    module.shared.resize(module.image_bytes / emu::SHARED_SLOT_BYTES + 1);
    size_t slot, size;
    char name[256];
    while (fscanf(file, "%zu %zu %255s", &slot, &size, name) == 3) module.shared[slot] = {name, size};
    fclose(file);
}

std::vector<char> pack_arguments(const emu::Kernel& kernel, void** separate, void** extra) {
    std::vector<char> packed;
    for (size_t index = 0; kernel.parameters[index].size; index++) {
        auto [size, alignment] = kernel.parameters[index];
        size_t offset = (packed.size() + alignment - 1) / alignment * alignment;
        packed.resize(offset + size);
        if (separate) memcpy(&packed[offset], separate[index], size);
    }
    if (separate) return packed;

    const char* buffer = nullptr;
    size_t given = 0;
    for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = (const char*)extra[1];
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) given = *(size_t*)extra[1];
    }
    if (given != packed.size())
        fail(CUDA_ERROR_INVALID_VALUE,
             format("%s takes %zu bytes of arguments and was given %zu", kernel.name, packed.size(), given));
    return {buffer, buffer + given};
}

void check_dimensions(const emu::Kernel& kernel, emu::Index grid, emu::Index block) {
    uint64_t threads = uint64_t(block.x) * block.y * block.z;
    if (threads == 0 || threads > kernel.max_threads || block.z > 64)
        fail(CUDA_ERROR_INVALID_VALUE, format("a block of %ux%ux%u threads; %s allows 1 to %u", block.x, block.y,
                                              block.z, kernel.name, kernel.max_threads));
    if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535)
        fail(CUDA_ERROR_INVALID_VALUE, format("a grid of %ux%ux%u blocks", grid.x, grid.y, grid.z));
}

}  // namespace

EXPORT CUresult cuModuleLoadData(CUmodule* out, const void* image) {
    return call([&] {
        auto module = std::make_unique<CUmod_st>();
        module->context = current_context();
        report_fault();
        module->path = host_library((const char*)image);
        void* library = dlopen(module->path.c_str(), RTLD_NOW);
        if (!library) fail(CUDA_ERROR_INVALID_IMAGE, dlerror());
        link_map* map;
        dlinfo(library, RTLD_DI_LINKMAP, &map);
        module->base = map->l_addr;
        read_layout(*module);
        for (auto kernel = (const emu::Kernel*)dlsym(library, "emu_kernels"); kernel->name; kernel++)
            module->functions.push_back({module.get(), kernel});
        *out = module.release();
    });
}

EXPORT CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options,
                                   void** values) {
    for (unsigned index = 0; index < count; index++)
        if (options[index] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || options[index] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            values[index] = nullptr;
    return cuModuleLoadData(module, image);
}

EXPORT CUresult cuModuleUnload(CUmodule module) {
    return call([&] {
        synchronise_context(module->context);
        module->loaded = false;
        module->shared.clear();
    });
}

EXPORT CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
    return call([&] {
        for (CUfunc_st& function : module->functions) {
            *out = &function;
            if (strcmp(function.kernel->name, name) == 0) return;
        }
        fail(CUDA_ERROR_NOT_FOUND, format("no extern \"C\" kernel is named %s", name));
    });
}

EXPORT CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? function->kernel->max_threads : 0;
    return CUDA_SUCCESS;
}

// pycuda calls this before each launch, which gives the shape again.
EXPORT CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }

EXPORT CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                               unsigned block_y, unsigned block_z, unsigned, CUstream handle, void** separate,
                               void** extra) {
    return call([&] {
        CUstream stream = stream_for_work(handle);
        if (function->module->context != stream->context || !function->module->loaded)
            fail(CUDA_ERROR_INVALID_HANDLE, "the kernel is not loaded in the current context");
        const emu::Kernel& kernel = *function->kernel;
        Launch launch{
            function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, pack_arguments(kernel, separate, extra)};
        check_dimensions(kernel, launch.grid, launch.block);
        if (!stream->capture) counters.kernel_launches++;
        enqueue(stream, format("kernel %s", kernel.name), [launch] { run_kernel(launch); });
    });
}
