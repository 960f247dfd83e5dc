package embagclient;

import io.grpc.CallCredentials;
import io.grpc.Metadata;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.logging.Logger;

/** Adds a bearer token to each call, and follows changes to the token's file. */
final class TokenFile extends CallCredentials {
  private static final Logger LOGGER = Logger.getLogger(TokenFile.class.getName());
  private static final long REFRESH_NANOS = TimeUnit.SECONDS.toNanos(1);
  private static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

  private final Path path;
  private volatile String token;
  private volatile long readAtNanos = System.nanoTime();

  TokenFile(Path path) throws IOException {
    this.path = path;
    token = readToken(path);
  }

  @Override
  public void applyRequestMetadata(RequestInfo info, Executor executor, MetadataApplier applier) {
    if (System.nanoTime() - readAtNanos < REFRESH_NANOS) {
      applier.apply(headers());
      return;
    }
    // This method must not block, so the executor reads the file.
    executor.execute(
        () -> {
          refresh();
          applier.apply(headers());
        });
  }

  // Older releases of gRPC require this method, and newer ones deprecate it.
  @Override
  @SuppressWarnings("deprecation")
  public void thisUsesUnstableApi() {}

  private Metadata headers() {
    Metadata headers = new Metadata();
    headers.put(AUTHORIZATION, "Bearer " + token);
    return headers;
  }

  private synchronized void refresh() {
    if (System.nanoTime() - readAtNanos < REFRESH_NANOS) {
      return; // Another call has just read the file.
    }
    try {
      token = readToken(path);
    } catch (IOException e) {
      // The file may be missing or empty for a moment while it is being replaced.
      LOGGER.warning("keeping the previous embag token: " + e);
    }
    readAtNanos = System.nanoTime();
  }

  /** Returns the first token of a file in the server's format. No error shows the token. */
  private static String readToken(Path path) throws IOException {
    for (String line : Files.readString(path).replaceFirst("^\uFEFF", "").split("\n")) {
      String token = line.strip();
      if (token.isEmpty() || token.startsWith("#")) {
        continue;
      }
      if (!token.matches("[!-~]+")) {
        throw new IOException("the token in " + path + " must be visible ASCII, without spaces");
      }
      return token;
    }
    throw new IOException(path + " holds no token");
  }
}
