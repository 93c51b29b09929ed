/* Keeps arrays on the device from one ported function to the next, whichever folders those come from.
 *
 *     lw_cuda_data_begin(image, bytes);
 *     lw_cuda_data_begin(edges, bytes);
 *     blur(n, image);                     sends the image, and leaves the result there
 *     find_edges(n, image, edges);
 *     lw_cuda_data_discard(image, bytes);
 *     lw_cuda_data_end(edges, bytes);     fetches the edges
 *
 * Between begin and end, any code but a ported function must call host_read before it reads the array, and
 * host_write before it writes the array. Either holds until the next call of a ported function. End an array
 * before freeing it. While one thread or its ported call writes such an array, no other may use any part of it.
 *
 * If the device fails while it has the only copy of an array, the program is aborted with a message.
 */
#ifndef LW_DATA_H
#define LW_DATA_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Copies nothing yet. Returns 0; or 1, having done nothing, for no bytes or bytes that have already begun. */
int lw_cuda_data_begin(const void *array, size_t bytes);
/* Brings the host's copy of these bytes up to date. */
void lw_cuda_host_read(const void *start, size_t bytes);
/* Brings up to date every array that these bytes are part of, and has it sent again when it is next used. */
void lw_cuda_host_write(const void *start, size_t bytes);
/* Brings up to date every array that these bytes are part of, and frees it on the device. */
void lw_cuda_data_end(const void *array, size_t bytes);
/* The same, but an array that lies wholly in these bytes is not fetched, and is left with unspecified values. */
void lw_cuda_data_discard(const void *array, size_t bytes);

/* The same for OpenCL. To the ports of one kind, those of the other are host code. */
int lw_opencl_data_begin(const void *array, size_t bytes);
void lw_opencl_host_read(const void *start, size_t bytes);
void lw_opencl_host_write(const void *start, size_t bytes);
void lw_opencl_data_end(const void *array, size_t bytes);
void lw_opencl_data_discard(const void *array, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
