/* cuDNN's activations, on vectors in the caller's memory. */
#ifndef LW_CUDNN_H
#define LW_CUDNN_H
#include <cudnn.h>

#include "lw_cuda_memory.h"

/* The identity stands for softmax, which is no activation to cuDNN. */
static inline void lw_cudnn_forward(cudnnActivationMode_t mode, int n, const float *x, float *y) {
    static cudnnHandle_t handle;
    if (n < 1) return;
    if (!handle) LW_MUST(cudnnCreate(&handle));
    const float one = 1, zero = 0;
    void *dx = lw_cuda_copy(x, n * sizeof *x), *dy = lw_cuda_copy(NULL, n * sizeof *y);
    cudnnTensorDescriptor_t shape;
    LW_MUST(cudnnCreateTensorDescriptor(&shape));
    LW_MUST(cudnnSetTensor4dDescriptor(shape, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, n, 1, 1));
    if (mode == CUDNN_ACTIVATION_IDENTITY) {
        LW_MUST(cudnnSoftmaxForward(handle, CUDNN_SOFTMAX_ACCURATE, CUDNN_SOFTMAX_MODE_INSTANCE, &one, shape, dx, &zero,
                                    shape, dy));
    } else {
        cudnnActivationDescriptor_t activation;
        LW_MUST(cudnnCreateActivationDescriptor(&activation));
        LW_MUST(cudnnSetActivationDescriptor(activation, mode, CUDNN_PROPAGATE_NAN, 0));
        LW_MUST(cudnnActivationForward(handle, activation, &one, shape, dx, &zero, shape, dy));
        LW_MUST(cudnnDestroyActivationDescriptor(activation));
    }
    lw_cuda_end(dy, y, n * sizeof *y, dx, NULL);
    LW_MUST(cudnnDestroyTensorDescriptor(shape));
}

LW_ADAPTER void lw_cudnn_relu(int n, const float *x, float *y) { lw_cudnn_forward(CUDNN_ACTIVATION_RELU, n, x, y); }
LW_ADAPTER void lw_cudnn_sigmoid(int n, const float *x, float *y) { lw_cudnn_forward(CUDNN_ACTIVATION_SIGMOID, n, x, y); }
LW_ADAPTER void lw_cudnn_tanh(int n, const float *x, float *y) { lw_cudnn_forward(CUDNN_ACTIVATION_TANH, n, x, y); }
LW_ADAPTER void lw_cudnn_softmax(int n, const float *x, float *y) { lw_cudnn_forward(CUDNN_ACTIVATION_IDENTITY, n, x, y); }
#endif
