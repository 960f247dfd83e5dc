// Package embagclient connects to embag and decodes its tensors. Copy it into your module.
package embagclient

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	_ "google.golang.org/grpc/health" // Without this import, gRPC ignores healthCheckConfig.
	"google.golang.org/grpc/keepalive"
)

// Options says how to secure a connection. The zero value is TLS with the system's authorities.
type Options struct {
	Plaintext bool   // No TLS. It excludes all other options.
	CAFile    string // PEM certificates of the authorities to trust, in place of the system's.
	CertFile  string // For mutual TLS: this caller's PEM certificate chain.
	KeyFile   string // For mutual TLS: its private key.
	TokenFile string // A file that holds the bearer token.
}

// Reads are retried on UNAVAILABLE, the only status that another attempt can fix. UpdateRows is in
// another service and is never retried. LookupStream has an entry of its own, without a policy.
const serviceConfig = `{
  "loadBalancingConfig": [{"round_robin": {}}],
  "healthCheckConfig": {"serviceName": "embag.v1.EmbeddingService"},
  "methodConfig": [{
    "name": [{"service": "embag.v1.EmbeddingService"}],
    "retryPolicy": {
      "retryableStatusCodes": ["UNAVAILABLE"],
      "maxAttempts": 4,
      "initialBackoff": "0.02s",
      "backoffMultiplier": 3,
      "maxBackoff": "1s"
    }
  }, {
    "name": [{"service": "embag.v1.EmbeddingService", "method": "LookupStream"}]
  }]
}`

// Dial returns a connection to all replicas behind a target such as "dns:///embag:50051". It does
// not wait for them. Share the connection among all goroutines, and close it at exit.
func Dial(target string, options Options) (*grpc.ClientConn, error) {
	security, err := securityOptions(options)
	if err != nil {
		return nil, err
	}
	return grpc.Dial(target, append(security,
		grpc.WithDefaultServiceConfig(serviceConfig),
		grpc.WithDisableServiceConfig(), // Do not look for another service config in DNS.
		grpc.WithDefaultCallOptions(
			grpc.MaxCallRecvMsgSize(math.MaxInt32), // The default is 4 MiB.
			grpc.MaxRetryRPCBufferSize(64<<20),     // By default, no request over 256 KiB is retried.
		),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{
			Time:                10 * time.Second,
			Timeout:             10 * time.Second,
			PermitWithoutStream: true,
		}),
		// By default the pause between attempts to connect grows to two minutes.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay:  100 * time.Millisecond,
				Multiplier: 1.6,
				Jitter:     0.2,
				MaxDelay:   2 * time.Second,
			},
			MinConnectTimeout: 20 * time.Second,
		}),
	)...)
}

func securityOptions(options Options) ([]grpc.DialOption, error) {
	if options.Plaintext {
		if options != (Options{Plaintext: true}) {
			return nil, errors.New("a token or a certificate needs TLS, but plaintext is set")
		}
		return []grpc.DialOption{grpc.WithInsecure()}, nil
	}
	config, err := tlsConfig(options)
	if err != nil {
		return nil, err
	}
	security := []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLS(config))}
	if options.TokenFile != "" {
		token, err := openTokenFile(options.TokenFile)
		if err != nil {
			return nil, err
		}
		security = append(security, grpc.WithPerRPCCredentials(token))
	}
	return security, nil
}

func tlsConfig(options Options) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if options.CAFile != "" {
		authorities, err := os.ReadFile(options.CAFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("%s holds no PEM certificate", options.CAFile)
		}
	}
	if (options.CertFile == "") != (options.KeyFile == "") {
		return nil, errors.New("mutual TLS needs both a certificate file and a key file")
	}
	if options.CertFile != "" {
		// Each new connection reads the files again, so a renewed certificate needs no restart.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(options.CertFile, options.KeyFile)
			return &pair, err
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("%s and %s: %w", options.CertFile, options.KeyFile, err)
		}
	}
	return config, nil
}
