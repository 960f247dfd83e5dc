package embagclient;

import io.embag.v1.EmbeddingServiceGrpc;
import io.grpc.ChannelCredentials;
import io.grpc.CompositeChannelCredentials;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.TlsChannelCredentials;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** Opens a channel to embag. */
public final class EmbagChannel {
  /** How to secure a channel. With nothing set, it uses TLS and the JVM's authorities. */
  public static final class Options {
    /** No TLS. It excludes all other options. */
    public boolean plaintext;

    /** PEM certificates of the authorities to trust, in place of the JVM's. */
    public Path caFile;

    /** For mutual TLS: this caller's PEM certificate chain. */
    public Path certFile;

    /** For mutual TLS: its private key, as unencrypted PKCS #8. */
    public Path keyFile;

    /** A file that holds the bearer token. */
    public Path tokenFile;
  }

  private static final String SERVICE = EmbeddingServiceGrpc.SERVICE_NAME;

  // Reads are retried on UNAVAILABLE, the only status that another attempt can fix.
  // gRPC takes these maps as parsed JSON, so each number must be a double.
  private static final Map<String, ?> RETRY_POLICY =
      Map.of(
          "retryableStatusCodes", List.of("UNAVAILABLE"),
          "maxAttempts", 4.0,
          "initialBackoff", "0.02s",
          "backoffMultiplier", 3.0,
          "maxBackoff", "1s");

  // UpdateRows is in another service and is never retried. LookupStream has an entry of its own,
  // without a policy.
  private static final List<?> METHOD_CONFIG =
      List.of(
          Map.of("name", List.of(Map.of("service", SERVICE)), "retryPolicy", RETRY_POLICY),
          Map.of("name", List.of(Map.of("service", SERVICE, "method", "LookupStream"))));

  // gRPC ignores healthCheckConfig unless grpc-services is on the class path.
  private static final Map<String, ?> SERVICE_CONFIG =
      Map.of(
          "loadBalancingConfig", List.of(Map.of("round_robin", Map.of())),
          "healthCheckConfig", Map.of("serviceName", SERVICE),
          "methodConfig", METHOD_CONFIG);

  private EmbagChannel() {}

  /**
   * Returns a channel to all replicas behind a target such as "dns:///embag:50051". It connects at
   * the first call. Share the channel among all threads, and shut it down at exit.
   */
  public static ManagedChannel open(String target, Options options) throws IOException {
    return Grpc.newChannelBuilder(target, credentials(options))
        .defaultServiceConfig(SERVICE_CONFIG)
        .disableServiceConfigLookUp() // Do not look for another service config in DNS.
        .enableRetry()
        .perRpcBufferLimit(64 << 20) // By default, no request over 1 MiB is retried.
        .retryBufferSize(256 << 20) // For all calls together.
        .maxInboundMessageSize(Integer.MAX_VALUE) // The default is 4 MiB.
        .keepAliveTime(10, TimeUnit.SECONDS)
        .keepAliveTimeout(10, TimeUnit.SECONDS)
        .keepAliveWithoutCalls(true)
        .build();
  }

  private static ChannelCredentials credentials(Options options) throws IOException {
    if ((options.certFile == null) != (options.keyFile == null)) {
      throw new IllegalArgumentException("mutual TLS needs both a certificate file and a key file");
    }
    if (options.plaintext) {
      if (options.tokenFile != null || options.caFile != null || options.certFile != null) {
        throw new IllegalArgumentException(
            "a token or a certificate needs TLS, but plaintext is set");
      }
      return InsecureChannelCredentials.create();
    }
    TlsChannelCredentials.Builder tls = TlsChannelCredentials.newBuilder();
    if (options.caFile != null) {
      tls.trustManager(options.caFile.toFile());
    }
    if (options.certFile != null) {
      tls.keyManager(options.certFile.toFile(), options.keyFile.toFile());
    }
    if (options.tokenFile == null) {
      return tls.build();
    }
    // The token is bound to the TLS credentials, so it cannot be sent in plaintext.
    return CompositeChannelCredentials.create(tls.build(), new TokenFile(options.tokenFile));
  }
}
