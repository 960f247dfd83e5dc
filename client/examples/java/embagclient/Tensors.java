package embagclient;

import io.embag.v1.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/** Decodes embag's tensors. */
public final class Tensors {
  private Tensors() {}

  /**
   * Returns the elements of a float32, float16 or bfloat16 tensor in row-major order.
   *
   * @throws IllegalArgumentException if the tensor has another type, or not the given shape
   */
  public static float[] floats(Tensor tensor, long... shape) {
    List<Long> expected = LongStream.of(shape).boxed().collect(Collectors.toList());
    if (!expected.equals(tensor.getShapeList())) {
      throw new IllegalArgumentException(
          "the tensor has shape " + tensor.getShapeList() + ", not " + expected);
    }
    int count = Math.toIntExact(LongStream.of(shape).reduce(1, Math::multiplyExact));
    float[] values = new float[count];
    switch (tensor.getDtype()) {
      case DATA_TYPE_FLOAT32:
        data(tensor, 4L * count).asFloatBuffer().get(values);
        return values;
      case DATA_TYPE_FLOAT16:
        ByteBuffer halves = data(tensor, 2L * count);
        for (int i = 0; i < count; i++) {
          values[i] = fromFloat16(halves.getShort());
        }
        return values;
      case DATA_TYPE_BFLOAT16: // The upper half of a float32.
        ByteBuffer upperHalves = data(tensor, 2L * count);
        for (int i = 0; i < count; i++) {
          values[i] = Float.intBitsToFloat(upperHalves.getShort() << 16);
        }
        return values;
      default:
        throw new IllegalArgumentException("cannot decode " + tensor.getDtype() + " as float32");
    }
  }

  private static ByteBuffer data(Tensor tensor, long expectedBytes) {
    if (tensor.getData().size() != expectedBytes) {
      throw new IllegalArgumentException(
          "the tensor has " + tensor.getData().size() + " bytes, not " + expectedBytes);
    }
    // A tensor is little-endian, but a ByteBuffer starts out big-endian.
    return tensor.getData().asReadOnlyByteBuffer().order(ByteOrder.LITTLE_ENDIAN);
  }

  // A float16 has a sign bit, 5 bits of exponent with a bias of 15, and 10 bits of fraction.
  // From Java 20 on, Float.float16ToFloat does the same.
  private static float fromFloat16(short bits) {
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    float magnitude;
    if (exponent == 0) { // Zero or subnormal.
      magnitude = fraction * 0x1p-24f;
    } else if (exponent == 31) {
      magnitude = fraction == 0 ? Float.POSITIVE_INFINITY : Float.NaN;
    } else {
      magnitude = Float.intBitsToFloat((exponent - 15 + 127) << 23 | fraction << 13);
    }
    return bits < 0 ? -magnitude : magnitude;
  }
}
