void blend(int n, double a, const double *x, int incx, double *y);
