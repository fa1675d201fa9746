// CPU kernels, where torch would sweep memory many times for little arithmetic.
// Tensors are stored as `real`, and all arithmetic is in float32. kernels.py builds this file.

#include "vectors.c"

#include "adamw.c"
#include "attention.c"
#include "norm.c"
#include "products.c"
#include "softmax.c"
