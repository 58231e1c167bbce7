// CUDA C's keywords and built-in functions, for compiling a .cu file with g++.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>
#include <vector_functions.h>
#include <vector_types.h>

#include <limits>
#include <type_traits>

#include "interface.h"

#undef __global__
#undef __shared__
#undef __constant__
#undef __forceinline__
#undef __launch_bounds__
#undef __grid_constant__
#define __global__ __attribute__((noinline))
#define __shared__ static __attribute__((used, aligned(emu::SHARED_SLOT_BYTES)))
#define __constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)  // read from the cubin
#define __grid_constant__

#define EMU_INLINE static __forceinline__
#define EMU_UNCHECKED __attribute__((no_sanitize("thread", "undefined"), noinline))

// Constant as far as any one thread can tell.
#pragma GCC visibility push(default)
extern const uint3 threadIdx asm("emu_threadIdx"), blockIdx asm("emu_blockIdx");
extern const uint3 blockDim asm("emu_blockDim"), gridDim asm("emu_gridDim");
#pragma GCC visibility pop
constexpr int warpSize = 32;

namespace emu {

template <class T>
struct Identity {
    using type = T;
};

// An argument that is converted to T and takes no part in deducing it.
template <class T>
using As = typename Identity<T>::type;

template <class To, class From>
EMU_INLINE To bits(From from) {
    To to{};
    __builtin_memcpy((void*)&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

EMU_INLINE int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

// A source outside the caller's group of `width` lanes gives it its own value.
template <class T>
EMU_INLINE auto shuffle(unsigned mask, T value, int source, int width) {
    static_assert(sizeof(T) <= 8);
    using Value = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, int, T>;
    if ((source & -width) != (lane() & -width)) source = lane();
    auto raw = bits<unsigned long long>(Value(value));
    return bits<Value>(emu_warp(WarpOperation::shuffle, mask, raw, source));
}

template <class T>
EMU_UNCHECKED T peek(const T* address) {
    return *address;
}

template <class T>
EMU_UNCHECKED void poke(T* address, T value) {
    *address = value;
}

// Fibers take turns, so an update is atomic as it stands.
template <class T, class Update>
EMU_INLINE T atomic(T* address, Update update) {
    emu_atomic(address, sizeof(T));
    T old = peek(address);
    poke<T>(address, update(old));
    return old;
}

// A GPU's conversions saturate, and turn NaN into zero.
template <class T>
EMU_INLINE T saturate(double value) {
    constexpr T lowest = std::numeric_limits<T>::min(), highest = std::numeric_limits<T>::max();
    return value != value ? 0 : value <= lowest ? lowest : value >= highest ? highest : T(value);
}

template <class T>
EMU_UNCHECKED T next_argument(const char* arguments, size_t& offset) {
    offset = (offset + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(T);
    return *(const T*)(arguments + offset - sizeof(T));
}

template <auto kernel>
struct Entry;

template <class... Arguments, void (*kernel)(Arguments...)>
struct Entry<kernel> {
    static constexpr Parameter parameters[] = {{sizeof(Arguments), alignof(Arguments)}..., {}};

    struct Call {  // braces evaluate their arguments in order
        __attribute__((no_sanitize("thread"))) Call(Arguments... values) { kernel(values...); }
    };

    EMU_UNCHECKED static void run(const char* arguments) {
        size_t offset = 0;
        Call{next_argument<Arguments>(arguments, offset)...};
    }
};

}  // namespace emu

// ---- Barriers and warp operations

#define EMU_LINE int line = __builtin_LINE()
EMU_INLINE void __syncthreads(EMU_LINE) { emu_barrier(false, line); }
EMU_INLINE int __syncthreads_count(int vote, EMU_LINE) { return emu_barrier(vote, line).yes; }
EMU_INLINE int __syncthreads_or(int vote, EMU_LINE) { return emu_barrier(vote, line).yes != 0; }
EMU_INLINE int __syncthreads_and(int vote, EMU_LINE) { return emu_barrier(!vote, line).yes == 0; }
EMU_INLINE void __threadfence() {}
EMU_INLINE void __threadfence_block() {}
EMU_INLINE void __threadfence_system() {}
EMU_INLINE void __trap() { emu_trap("__trap()"); }

EMU_INLINE void __syncwarp(unsigned mask = ~0u) { emu_warp(emu::WarpOperation::sync, mask, 0, 0); }

EMU_INLINE unsigned __ballot_sync(unsigned mask, int vote) {
    return emu_warp(emu::WarpOperation::ballot, mask, vote != 0, 0);
}

EMU_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
EMU_INLINE int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
EMU_INLINE unsigned __match_any_sync(unsigned mask, T value) {
    return emu_warp(emu::WarpOperation::match, mask, emu::bits<unsigned long long>(value), 0);
}

#define EMU_SHUFFLE(NAME, SOURCE)                                         \
    template <class T>                                                    \
    EMU_INLINE auto NAME(unsigned mask, T value, int n, int width = 32) { \
        return emu::shuffle(mask, value, SOURCE, width);                  \
    }
EMU_SHUFFLE(__shfl_sync, (emu::lane() & -width) | (n & (width - 1)))
EMU_SHUFFLE(__shfl_up_sync, emu::lane() - (n & 31))
EMU_SHUFFLE(__shfl_down_sync, emu::lane() + (n & 31))
EMU_SHUFFLE(__shfl_xor_sync, emu::lane() ^ (n & 31))

// ---- Atomics and loads

#define EMU_ATOMIC(NAME, UPDATED)                                    \
    template <class T>                                               \
    EMU_INLINE T NAME(T* address, emu::As<T> value) {                \
        return emu::atomic(address, [=](T old) { return UPDATED; }); \
    }
EMU_ATOMIC(atomicAdd, old + value)
EMU_ATOMIC(atomicSub, old - value)
EMU_ATOMIC(atomicExch, value)
EMU_ATOMIC(atomicMin, value < old ? value : old)
EMU_ATOMIC(atomicMax, value > old ? value : old)
EMU_ATOMIC(atomicAnd, old& value)
EMU_ATOMIC(atomicOr, old | value)
EMU_ATOMIC(atomicXor, old ^ value)
EMU_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <class T>
EMU_INLINE T atomicCAS(T* address, emu::As<T> expected, emu::As<T> value) {
    return emu::atomic(address, [=](T old) { return old == expected ? value : old; });
}

template <class T>
EMU_INLINE T __ldg(const T* address) {
    return *address;
}
#define __ldcg __ldg
#define __ldcs __ldg

// ---- Integers

EMU_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
EMU_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
EMU_INLINE int __ffs(int x) { return __builtin_ffs(x); }
EMU_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
EMU_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
EMU_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
EMU_INLINE unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }

template <class A, class B>
EMU_INLINE auto min(A a, B b) {
    using T = decltype(a + b);
    return T(b) < T(a) || a != a ? T(b) : T(a);
}

template <class A, class B>
EMU_INLINE auto max(A a, B b) {
    using T = decltype(a + b);
    return T(b) > T(a) || a != a ? T(b) : T(a);
}

// ---- Floats

EMU_INLINE unsigned __float_as_uint(float x) { return emu::bits<unsigned>(x); }
EMU_INLINE int __float_as_int(float x) { return emu::bits<int>(x); }
EMU_INLINE float __uint_as_float(unsigned x) { return emu::bits<float>(x); }
EMU_INLINE float __int_as_float(int x) { return emu::bits<float>(x); }
EMU_INLINE long long __double_as_longlong(double x) { return emu::bits<long long>(x); }
EMU_INLINE double __longlong_as_double(long long x) { return emu::bits<double>(x); }
EMU_INLINE float __int2float_rn(int x) { return x; }
EMU_INLINE float __uint2float_rn(unsigned x) { return x; }
EMU_INLINE float __double2float_rn(double x) { return x; }

#define EMU_ROUND(NAME, From, To)                                           \
    EMU_INLINE To NAME##_rn(From x) { return emu::saturate<To>(rint(x)); }  \
    EMU_INLINE To NAME##_rz(From x) { return emu::saturate<To>(trunc(x)); } \
    EMU_INLINE To NAME##_rd(From x) { return emu::saturate<To>(floor(x)); } \
    EMU_INLINE To NAME##_ru(From x) { return emu::saturate<To>(ceil(x)); }
EMU_ROUND(__float2int, float, int)
EMU_ROUND(__float2uint, float, unsigned)
EMU_ROUND(__double2int, double, int)

#define EMU_ARITHMETIC(NAME, OPERATOR)                                         \
    EMU_INLINE float __f##NAME##_rn(float a, float b) { return a OPERATOR b; } \
    EMU_INLINE double __d##NAME##_rn(double a, double b) { return a OPERATOR b; }
EMU_ARITHMETIC(add, +)
EMU_ARITHMETIC(sub, -)
EMU_ARITHMETIC(mul, *)
EMU_ARITHMETIC(div, /)

EMU_INLINE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
EMU_INLINE float __frcp_rn(float x) { return 1 / x; }
EMU_INLINE float __fsqrt_rn(float x) { return sqrtf(x); }
EMU_INLINE float __fdividef(float a, float b) { return a / b; }
EMU_INLINE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
#define __expf expf  // glibc declares these names
#define __logf logf
#define rsqrtf(x) (1 / sqrtf(x))
