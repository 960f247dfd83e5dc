import embagclient.EmbagChannel;
import embagclient.Tensors;
import io.embag.v1.DataType;
import io.embag.v1.EmbeddingServiceGrpc;
import io.embag.v1.EmbeddingServiceGrpc.EmbeddingServiceBlockingStub;
import io.embag.v1.Feature;
import io.embag.v1.LookupRequest;
import io.embag.v1.LookupResponse;
import io.embag.v1.Pooling;
import io.embag.v1.Rows;
import io.embag.v1.ScoreRequest;
import io.embag.v1.ScoreResponse;
import io.grpc.ManagedChannel;
import io.grpc.StatusRuntimeException;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;

/**
 * Makes one call to embag for each line of standard input, and prints one line for each call. A
 * line holds bags of ids, such as "3,17,256 42". See docs/how-to/call-from-java.md.
 */
public final class Main {
  private final EmbagChannel.Options options = new EmbagChannel.Options();
  private String target = "dns:///127.0.0.1:50051";
  private String table = "table_00";
  private int width = 128;
  private long version = 0; // The current one.
  private DataType dtype = DataType.DATA_TYPE_FLOAT32;
  private int topK = 0;
  private long timeoutMillis = 10_000;

  private Main() {}

  public static void main(String[] arguments) throws IOException, InterruptedException {
    Main program = new Main();
    for (String argument : arguments) {
      program.setFlag(argument);
    }
    System.exit(program.run());
  }

  private void setFlag(String argument) {
    String[] parts = argument.split("=", 2);
    String value = parts.length == 2 ? parts[1] : "";
    switch (parts[0]) {
      case "--target" -> target = value;
      case "--table" -> table = value;
      case "--width" -> width = Integer.parseInt(value);
      case "--version" -> version = Long.parseLong(value);
      case "--dtype" -> dtype = DataType.valueOf("DATA_TYPE_" + value.toUpperCase(Locale.ROOT));
      case "--top-k" -> topK = Integer.parseInt(value);
      case "--timeout-ms" -> timeoutMillis = Long.parseLong(value);
      case "--plaintext" -> options.plaintext = parts.length == 1 || Boolean.parseBoolean(value);
      case "--ca-file" -> options.caFile = Path.of(value);
      case "--cert-file" -> options.certFile = Path.of(value);
      case "--key-file" -> options.keyFile = Path.of(value);
      case "--token-file" -> options.tokenFile = Path.of(value);
      default -> throw new IllegalArgumentException("unknown flag " + parts[0]);
    }
  }

  /** Returns the exit status, which is 1 if any call failed. */
  private int run() throws IOException, InterruptedException {
    ManagedChannel channel = EmbagChannel.open(target, options);
    EmbeddingServiceBlockingStub sharedStub = EmbeddingServiceGrpc.newBlockingStub(channel);

    int status = 0;
    try (var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
      for (String line = lines.readLine(); line != null; line = lines.readLine()) {
        try {
          call(sharedStub, parseBags(line));
        } catch (StatusRuntimeException e) {
          System.out.println("error: " + describe(e));
          status = 1;
        }
      }
    } finally {
      channel.shutdown().awaitTermination(5, TimeUnit.SECONDS);
    }
    return status;
  }

  private void call(EmbeddingServiceBlockingStub sharedStub, List<List<Long>> bags) {
    // The deadline starts now, so each call needs a stub of its own.
    var stub = sharedStub.withDeadlineAfter(timeoutMillis, TimeUnit.MILLISECONDS);

    Feature.Builder feature = Feature.newBuilder().setTable(table).setPooling(Pooling.POOLING_MEAN);
    for (List<Long> bag : bags) {
      feature.addAllIds(bag).addLengths(bag.size());
    }
    if (topK > 0) {
      printBestRows(stub, feature.build());
      return;
    }

    LookupResponse reply =
        stub.lookup(
            LookupRequest.newBuilder()
                .setVersion(version)
                .addFeatures(feature)
                .setOutputDtype(dtype)
                .build());
    // The vector of bag i starts at vectors[i * width].
    float[] vectors = Tensors.floats(reply.getEmbeddings(0), bags.size(), width);
    System.out.println("vectors " + Arrays.toString(vectors));
  }

  /** Ranks the table's rows against the mean of each bag, and leaves out the bag's own. */
  private void printBestRows(EmbeddingServiceBlockingStub stub, Feature query) {
    ScoreResponse best =
        stub.score(
            ScoreRequest.newBuilder()
                .setVersion(version)
                .setTable(table)
                .addQuery(query)
                .setTopK(topK)
                .setExclude(Rows.newBuilder().addAllIds(query.getIdsList()))
                .addAllExcludeLengths(query.getLengthsList())
                .build());
    System.out.println("ids " + best.getIdsList() + " scores " + best.getScoresList());
  }

  // When a TLS handshake fails, the message is only "io exception". The causes give the reason.
  private static String describe(StatusRuntimeException failure) {
    StringBuilder text = new StringBuilder(failure.getMessage());
    for (Throwable cause = failure.getCause(); cause != null; cause = cause.getCause()) {
      text.append(": ").append(cause.getMessage());
    }
    return text.toString().replace('\n', ' ');
  }

  private static List<List<Long>> parseBags(String line) {
    List<List<Long>> bags = new ArrayList<>();
    for (String bag : line.strip().split("\\s+")) {
      bags.add(Arrays.stream(bag.split(",")).map(Long::valueOf).collect(Collectors.toList()));
    }
    return bags;
  }
}
