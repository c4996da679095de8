// The host's stand-in for the generated header of this name.
#pragma once
#include "ptx.cuh"

inline void mma_int8(int (&sums)[4], u32 top, u32 bottom, u32 x) {
    struct Operands { u32 w[2], x; };
    const auto lanes = machine::exchange(Operands{{top, bottom}, x});
    const int lane = threadIdx.x % 32;
    for (int i = 0; i < 4; ++i)
        for (int part = 0; part < 4; ++part)
            sums[i] = dp4a(lanes[lane / 4 * 4 + part].w[i / 2], lanes[(lane % 4 * 2 + i % 2) * 4 + part].x, sums[i]);
}

inline void mma_int8(int (&sums)[4], const u32* w, const u32* x) {
    mma_int8(sums, w[0], w[1], x[0]);
    mma_int8(sums, w[2], w[3], x[1]);
}

template <bool BFLOAT>
float dot_of_pairs(u32 a, u32 b) {
    const auto widen = BFLOAT ? bf16 : f16;
    return widen(a) * widen(b) + widen(a >> 16) * widen(b >> 16);
}

template <bool BFLOAT>
void mma_half(float (&sums)[4], const u32 (&w)[4], const u32* x) {
    struct Operands { u32 w[4], x[2]; };
    const auto lanes = machine::exchange(Operands{{w[0], w[1], w[2], w[3]}, {x[0], x[1]}});
    const int lane = threadIdx.x % 32;
    for (int i = 0; i < 4; ++i)
        for (int k = 0; k < 8; ++k)
            sums[i] += dot_of_pairs<BFLOAT>(lanes[lane / 4 * 4 + k % 4].w[k / 4 * 2 + i / 2],
                                            lanes[(lane % 4 * 2 + i % 2) * 4 + k % 4].x[k / 4]);
}

inline void mma_bfloat(float (&sums)[4], u32 top, u32 bottom, u32 x) {
    const u32 padded[2] = {x, 0};
    mma_half<true>(sums, {top, bottom, 0, 0}, padded);
}

inline void load_matrices(u32 (&fragments)[4], const void* row) {
    const auto rows = machine::exchange((const u32*)row);
    for (int m = 0; m < 4; ++m) fragments[m] = rows[8 * m + threadIdx.x % 32 / 4][threadIdx.x % 4];
}
