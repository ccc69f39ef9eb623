// The first byte of a CBOR value, as in RFC 8949: three bits for its kind, and five for its width.

#ifndef CONTRADA_CBOR_H
#define CONTRADA_CBOR_H

#include "leaf.h"

enum { KIND_SHIFT = 5, WIDTH_MASK = 31 };

enum { UNSIGNED, NEGATIVE, BYTES, TEXT, LIST, MAP, TAG, SIMPLE };

// A width under ONE_BYTE is the number itself. The others say how many bytes of it follow.
enum {
    SIMPLE_FALSE = 20,
    SIMPLE_TRUE,
    SIMPLE_NULL,
    ONE_BYTE = 24,
    TWO_BYTES,
    FOUR_BYTES,
    EIGHT_BYTES
};

// Well under the protocol's limit, which is for the Python twins to enforce.
enum { USUAL_DEPTH = 16 };

#endif
