import embagclient.EmbagChannel;
import io.embag.v1.AdminServiceGrpc;
import io.embag.v1.EmbeddingServiceGrpc;
import io.embag.v1.LookupRequest;
import io.embag.v1.UpdateRowsRequest;
import io.grpc.CallOptions;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import java.io.IOException;

/** Makes the two calls that must not be retried, and prints the status of each. */
public final class Unrepeatable {
  private Unrepeatable() {}

  public static void main(String[] arguments) throws IOException {
    EmbagChannel.Options options = new EmbagChannel.Options();
    options.plaintext = true;
    ManagedChannel channel = EmbagChannel.open(arguments[0], options);
    call(channel, AdminServiceGrpc.getUpdateRowsMethod(), UpdateRowsRequest.getDefaultInstance());
    call(channel, EmbeddingServiceGrpc.getLookupStreamMethod(), LookupRequest.getDefaultInstance());
    channel.shutdownNow();
  }

  private static <T> void call(ManagedChannel channel, MethodDescriptor<T, ?> method, T request) {
    try {
      ClientCalls.blockingServerStreamingCall(channel, method, CallOptions.DEFAULT, request).next();
    } catch (StatusRuntimeException e) {
      System.out.println(e.getStatus().getCode());
    }
  }
}
