CFLAGS = -O3 -march=native
CPPFLAGS = -Iinclude

app: app.o filter.o gemm.o
app.o filter.o: include/app.h

libvendor.so: vendor.c vendor.h
	$(CC) $(CFLAGS) -shared -fPIC $< -o $@

.PHONY: clean
clean:
	rm -f app *.o libvendor.so
