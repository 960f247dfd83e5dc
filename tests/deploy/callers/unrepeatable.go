// Makes the two calls that must not be retried, and prints the status of each.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	embagv1 "example/embag/v1"
	"example/embagclient"
	"google.golang.org/grpc/status"
)

func main() {
	connection, err := embagclient.Dial(os.Args[1], embagclient.Options{Plaintext: true})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	_, err = embagv1.NewAdminServiceClient(connection).UpdateRows(ctx, &embagv1.UpdateRowsRequest{})
	fmt.Println(status.Code(err))

	stream, err := embagv1.NewEmbeddingServiceClient(connection).LookupStream(ctx)
	if err == nil {
		_, err = stream.Recv()
	}
	fmt.Println(status.Code(err))
}
