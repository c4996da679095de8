// Runs a CUDA kernel on the host: each thread of a cluster is a fiber, and yields whenever it waits.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#define read read_memory  // POSIX has the name
#define __device__
#define __shared__ static
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
using std::max, std::min;

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
inline struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

namespace machine {

inline void yield();
inline long progress;

struct Meeting {
    int arrived = 0, round = 0;

    void meet(int expected) {
        const int joined = round;
        ++progress;
        if (++arrived == expected) arrived = 0, ++round;
        while (round == joined) yield();
    }
};

struct Warp {
    Meeting meeting;
    alignas(8) unsigned char posted[2][32][32];
};

struct Block {
    unsigned char* shared;
    Meeting all, teams[16];
    Warp warps[32];
};

struct Fiber {
    static constexpr int stack_bytes = 1 << 17;
    std::unique_ptr<char[]> stack{new char[stack_bytes]};
    ucontext_t start;
    void* resume[5];
    Block* block;
    unsigned thread, index;
    int cluster_arrivals;
    bool started, done;
};

inline std::vector<std::unique_ptr<Fiber>> fibers;
inline Fiber* self;
inline Block* blocks;
inline int threads, cluster_blocks;
inline void* scheduler[5];
inline void (*body)();

// swapcontext makes a system call each time, so it only starts a fiber.
[[gnu::noinline]] inline void jump(void** to) { __builtin_longjmp(to, 1); }
[[gnu::noinline]] inline void yield() { if (!__builtin_setjmp(self->resume)) jump(scheduler); }

[[gnu::noinline]] inline void step() {
    if (__builtin_setjmp(scheduler)) return;
    if (self->started) jump(self->resume);
    self->started = true;
    getcontext(&self->start);
    self->start.uc_stack = {self->stack.get(), 0, Fiber::stack_bytes};
    makecontext(&self->start, [] { body(), self->done = true, ++progress, jump(scheduler); }, 0);
    setcontext(&self->start);
}

// Every lane's value, valid until the lane's next exchange.
template <class T>
struct Posted {
    unsigned char (*lanes)[32];
    const T& operator[](int lane) const { return *(const T*)lanes[lane]; }
};

template <class T>
Posted<T> exchange(const T& value) {
    Warp& warp = self->block->warps[threadIdx.x / 32];
    auto lanes = warp.posted[warp.meeting.round % 2];
    std::memcpy(lanes[threadIdx.x % 32], &value, sizeof value);
    warp.meeting.meet(32);
    return {lanes};
}

// Returns false on a deadlock.
inline bool launch(void (*kernel)(), int grid, int block_threads, int cluster_size, int shared_bytes) {
    body = kernel, threads = block_threads, cluster_blocks = cluster_size, blockDim.x = threads, gridDim.x = grid;
    const int count = threads * cluster_size, stride = (shared_bytes + 1023) / 1024 * 1024;
    while (int(fibers.size()) < count) fibers.push_back(std::make_unique<Fiber>());
    std::vector<unsigned char> shared(stride * cluster_size + 1024);
    for (int first = 0; first < grid; first += cluster_size) {
        std::fill(shared.begin(), shared.end(), 0xff);  // NaN, should anything read before it writes
        std::vector<Block> resident(cluster_size);
        blocks = resident.data();
        for (int b = 0; b < cluster_size; ++b) blocks[b].shared = shared.data() + -size_t(shared.data()) % 1024 + b * stride;
        for (int i = 0; i < count; ++i) {
            Fiber& fiber = *fibers[i];
            fiber.block = blocks + i / threads, fiber.thread = i % threads, fiber.index = first + i / threads;
            fiber.started = fiber.done = false, fiber.cluster_arrivals = 0;
        }
        for (int running = count; running;) {
            const long before = progress;
            running = 0;
            for (int i = 0; i < count; ++i) {
                if ((self = fibers[i].get())->done) continue;
                threadIdx.x = self->thread, blockIdx.x = self->index;
                step();
                running += !self->done;
            }
            if (running && progress == before) return false;
        }
    }
    return true;
}

}  // namespace machine

inline void __syncthreads() { machine::self->block->all.meet(machine::threads); }
inline void __syncwarp() { machine::exchange(0); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline float __saturatef(float value) { return fminf(fmaxf(value, 0), 1); }
inline int __float2int_rn(float value) { return std::isnan(value) ? 0 : int(std::nearbyint(value)); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline unsigned atomicAdd(unsigned* to, unsigned value) { return (*to += value) - value; }
inline void atomicOr(unsigned* to, unsigned bits) { *to |= bits; }
inline void atomicMax(unsigned* to, unsigned value) { *to = max(*to, value); }
