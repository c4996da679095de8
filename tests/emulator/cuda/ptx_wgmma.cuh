// The host's stand-in for the generated header of this name. A wgmma is done on return.
#pragma once
#include "ptx_hopper.cuh"
#include "ptx_mma.cuh"

template <int REGISTERS> void release_registers() {}
template <int REGISTERS> void claim_registers() {}
template <int PENDING> void wgmma_await() {}
inline void wgmma_fence() {}
inline void wgmma_commit() {}
inline void pin(float&) {}

using WgmmaPlace = u64;
inline WgmmaPlace wgmma_place(const void* tile) { return u64(tile) >> 4; }

template <bool BFLOAT, int COUNT>
void wgmma(float (&sums)[COUNT], const u32 (&w)[4], u64 x) {
    const auto lanes = machine::exchange(w);
    const int lane = threadIdx.x % 32;
    for (int i = 0; i < COUNT; ++i)
        for (int k = 0; k < 8; ++k) {
            const int token = i / 4 * 8 + lane % 4 * 2 + i % 2;
            sums[i] += dot_of_pairs<BFLOAT>(lanes[lane / 4 * 4 + k % 4][k / 4 * 2 + i / 2 % 2],
                                            *(const u32*)swizzled((x << 4) + 128 * token + 4 * k));
        }
}
