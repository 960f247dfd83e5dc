// Makes one call to embag for each line of standard input, and prints one line for each call.
// A line holds bags of ids, such as "3,17,256 42". See docs/how-to/call-from-go.md.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	embagv1 "example/embag/v1"
	"example/embagclient"
)

var (
	target  = flag.String("target", "dns:///127.0.0.1:50051", "the replicas, as dns:///HOST:PORT")
	table   = flag.String("table", "table_00", "the table to read")
	width   = flag.Int("width", 128, "the table's width")
	version = flag.Uint64("version", 0, "the model's version, or 0 for the current one")
	dtype   = flag.String("dtype", "float32", "the reply's type: float32, float16 or bfloat16")
	topK    = flag.Uint("top-k", 0, "print this many best rows for each bag, and not its mean")
	timeout = flag.Int("timeout-ms", 10_000, "the deadline of each call, retries included")
)

func main() {
	var options embagclient.Options
	flag.BoolVar(&options.Plaintext, "plaintext", false, "do not use TLS")
	flag.StringVar(&options.CAFile, "ca-file", "", "the authorities to trust")
	flag.StringVar(&options.CertFile, "cert-file", "", "the certificate for mutual TLS")
	flag.StringVar(&options.KeyFile, "key-file", "", "its private key")
	flag.StringVar(&options.TokenFile, "token-file", "", "a file that holds the bearer token")
	flag.Parse()
	if err := run(options); err != nil {
		log.Fatal(err)
	}
}

func run(options embagclient.Options) error {
	outputType, known := embagv1.DataType_value["DATA_TYPE_"+strings.ToUpper(*dtype)]
	if !known {
		return fmt.Errorf("unknown --dtype %q", *dtype)
	}

	connection, err := embagclient.Dial(*target, options)
	if err != nil {
		return err
	}
	defer connection.Close()
	client := embagv1.NewEmbeddingServiceClient(connection)

	failures := 0
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, math.MaxInt32)
	for lines.Scan() {
		bags, err := parseBags(lines.Text())
		if err != nil {
			return err
		}
		if err := call(client, bags, embagv1.DataType(outputType)); err != nil {
			fmt.Println("error:", err)
			failures++
		}
	}
	if failures > 0 {
		return fmt.Errorf("%d of the calls failed", failures)
	}
	return lines.Err()
}

func call(client embagv1.EmbeddingServiceClient, bags [][]int64, dtype embagv1.DataType) error {
	// In a request handler, derive the context from the request's own.
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(*timeout)*time.Millisecond)
	defer cancel()

	feature := &embagv1.Feature{Table: *table, Pooling: embagv1.Pooling_POOLING_MEAN}
	for _, bag := range bags {
		feature.Ids = append(feature.Ids, bag...)
		feature.Lengths = append(feature.Lengths, uint32(len(bag)))
	}
	if *topK > 0 {
		return printBestRows(ctx, client, feature)
	}

	reply, err := client.Lookup(ctx, &embagv1.LookupRequest{
		Version:     *version,
		Features:    []*embagv1.Feature{feature},
		OutputDtype: dtype,
	})
	if err != nil {
		return err
	}
	if len(reply.Embeddings) != 1 {
		return fmt.Errorf("the reply has %d tensors, not 1", len(reply.Embeddings))
	}
	// The vector of bag i is vectors[i*width : (i+1)*width].
	vectors, err := embagclient.Floats(reply.Embeddings[0], len(bags), *width)
	if err != nil {
		return err
	}
	fmt.Println("vectors", vectors)
	return nil
}

// printBestRows ranks the table's rows against the mean of each bag, and leaves out the bag's own.
func printBestRows(ctx context.Context, client embagv1.EmbeddingServiceClient, query *embagv1.Feature) error {
	best, err := client.Score(ctx, &embagv1.ScoreRequest{
		Version:        *version,
		Table:          *table,
		Query:          []*embagv1.Feature{query},
		TopK:           uint32(*topK),
		Exclude:        &embagv1.Rows{Ids: query.Ids},
		ExcludeLengths: query.Lengths,
	})
	if err != nil {
		return err
	}
	fmt.Println("ids", best.Ids, "scores", best.Scores)
	return nil
}

func parseBags(line string) ([][]int64, error) {
	var bags [][]int64
	for _, field := range strings.Fields(line) {
		var bag []int64
		for _, text := range strings.Split(field, ",") {
			id, err := strconv.ParseInt(text, 10, 64)
			if err != nil {
				return nil, err
			}
			bag = append(bag, id)
		}
		bags = append(bags, bag)
	}
	return bags, nil
}
