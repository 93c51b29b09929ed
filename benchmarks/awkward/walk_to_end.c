/* Inverts an image by walking a pointer to its end. */
void walk_to_end(int n, const unsigned char *in, unsigned char *out) {
    const unsigned char *end = in + n;
    for (const unsigned char *p = in; p < end; p++)
        *out++ = (unsigned char)(255 - *p);
}
