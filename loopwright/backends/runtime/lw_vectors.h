/* Moves neighbouring elements between a thread's registers and the device's memory with one instruction. */
#ifndef LW_VECTORS_H
#define LW_VECTORS_H

#include <type_traits>

/* Its address must be a multiple of its size. */
template <typename Element, int count> struct __align__(sizeof(Element) * count) lw_vector {
    Element at[count];
};

template <int count, typename Element>
static __device__ inline void lw_unpack(Element *to, const Element *from, std::false_type)
{
    const lw_vector<Element, count> vector = *(const lw_vector<Element, count> *)from;
#pragma unroll
    for (int at = 0; at < count; at++)
        to[at] = vector.at[at];
}

/* Bytes are loaded as words. One instruction then takes each out, where nvcc by itself needs up to three. */
template <int count, typename Element>
static __device__ inline void lw_unpack(Element *to, const Element *from, std::true_type)
{
    const lw_vector<unsigned, count / 4> words = *(const lw_vector<unsigned, count / 4> *)from;
#pragma unroll
    for (int at = 0; at < count; at++) {
        const unsigned byte = __byte_perm(words.at[at / 4], 0, 0x4440u + at % 4u);
        __builtin_assume(byte < 256);
        to[at] = (Element)byte;
    }
}

template <int count, typename Element> static __device__ inline void lw_load(Element *to, const Element *from)
{
    typedef std::integral_constant<bool, sizeof(Element) == 1 && count >= 4> bytes;
    lw_unpack<count>(to, LW_ALIGNED(from, count), bytes());
}

template <int count, typename Element> static __device__ inline void lw_store(Element *to, const Element *from)
{
    lw_vector<Element, count> vector;
#pragma unroll
    for (int at = 0; at < count; at++)
        vector.at[at] = from[at];
    *(lw_vector<Element, count> *)LW_ALIGNED(to, count) = vector;
}

/* One instruction, where `abs(a - b)` is two and keeps nvcc from sharing `a` and `b` among iterations. */
static __device__ inline int lw_abs_diff(int a, int b)
{
    return (int)__sad(a, b, 0);
}

#endif
