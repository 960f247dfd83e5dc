package embagclient

import (
	"encoding/binary"
	"fmt"
	"math"

	embagv1 "example/embag/v1"
)

// Floats returns the elements of a float32, float16 or bfloat16 tensor in row-major order. It fails
// unless the tensor has the given shape.
func Floats(tensor *embagv1.Tensor, shape ...int) ([]float32, error) {
	count, matches := 1, len(tensor.GetShape()) == len(shape)
	for axis, size := range shape {
		count *= size
		matches = matches && tensor.GetShape()[axis] == int64(size)
	}
	if !matches {
		return nil, fmt.Errorf("the tensor has shape %v, not %v", tensor.GetShape(), shape)
	}

	var elementBytes int
	switch tensor.GetDtype() {
	case embagv1.DataType_DATA_TYPE_FLOAT32:
		elementBytes = 4
	case embagv1.DataType_DATA_TYPE_FLOAT16, embagv1.DataType_DATA_TYPE_BFLOAT16:
		elementBytes = 2
	default:
		return nil, fmt.Errorf("cannot decode %v as float32", tensor.GetDtype())
	}
	data := tensor.GetData()
	if len(data) != count*elementBytes {
		return nil, fmt.Errorf("the tensor has %d bytes, not %d", len(data), count*elementBytes)
	}

	values := make([]float32, count)
	switch tensor.GetDtype() {
	case embagv1.DataType_DATA_TYPE_FLOAT32:
		for i := range values {
			values[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
		}
	case embagv1.DataType_DATA_TYPE_FLOAT16:
		for i := range values {
			values[i] = fromFloat16(binary.LittleEndian.Uint16(data[2*i:]))
		}
	case embagv1.DataType_DATA_TYPE_BFLOAT16: // The upper half of a float32.
		for i := range values {
			values[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16)
		}
	}
	return values, nil
}

// A float16 has a sign bit, 5 bits of exponent with a bias of 15, and 10 bits of fraction.
func fromFloat16(bits uint16) float32 {
	sign, exponent, fraction := uint32(bits>>15), uint32(bits>>10&31), uint32(bits&1023)
	var magnitude uint32
	switch exponent {
	case 0: // Zero or subnormal.
		magnitude = math.Float32bits(float32(fraction) * 0x1p-24)
	case 31: // Infinity or NaN.
		magnitude = 255<<23 | fraction<<13
	default:
		magnitude = (exponent-15+127)<<23 | fraction<<13
	}
	return math.Float32frombits(sign<<31 | magnitude)
}
