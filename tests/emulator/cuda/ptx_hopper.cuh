// The host's stand-in for the generated header of this name. Copies are done on return.
#pragma once
#include "ptx.cuh"

struct alignas(64) TensorMap {
    const u16* data;
    i64 rows, cols, stride, box_rows;
    u8 unused[88];
};

struct Barrier {
    u8 arrivals, pending, phase;
    int bytes;

    void init(int count) { arrivals = pending = count, phase = bytes = 0; }
    void arrive() { account(1, 0); }
    void arrive_expecting(int count) { account(1, count); }
    void await(u32 parity) { while (phase == parity) machine::yield(); }

    void account(int arrived, int announced) {
        ++machine::progress;
        pending -= arrived, bytes += announced;
        if (!pending && !bytes) pending = arrivals, phase ^= 1;
    }
};

inline size_t swizzled(size_t address) { return address ^ (address >> 3 & 0x70); }

inline void fence_copy_engine() {}
inline void prefetch_map(const TensorMap&) {}

inline void copy_bulk(void* to, const void* from, int bytes, Barrier& landed) {
    if ((size_t(to) | size_t(from) | bytes) % 16) std::abort();
    std::memcpy(to, from, bytes);
    landed.account(0, -bytes);
}

inline void copy_box(void* to, const TensorMap& map, int col, int row, Barrier& landed) {
    for (int i = 0; i < 64 * map.box_rows; ++i) {
        const bool inside = row + i / 64 < map.rows && col + i % 64 < map.cols;
        *(u16*)swizzled(size_t(to) + 2 * i) = inside ? map.data[(row + i / 64) * map.stride + col + i % 64] : 0;
    }
    landed.account(0, -128 * map.box_rows);
}

template <int THREADS>
void sync_first() { machine::self->block->first.meet(THREADS); }

inline int cluster_size() { return machine::cluster_blocks; }

// On the GPU, threads that have exited count as arrived. In these kernels that is the last warpgroup.
inline void cluster_arrive() { machine::self->cluster_round = machine::cluster.arrive(cluster_size() * (machine::threads - 128)); }
inline void cluster_arrive_relaxed() { cluster_arrive(); }
inline void cluster_await() { machine::cluster.await(machine::self->cluster_round); }

inline float4 load_from_block(const float4* local, int rank) {
    return *(const float4*)(machine::blocks[rank].shared + ((const u8*)local - shared_memory()));
}
