package embagclient

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"time"
)

const tokenRefreshInterval = time.Second

// tokenFile adds a bearer token to each call, and follows changes to the token's file.
type tokenFile struct {
	path string

	mutex  sync.Mutex // Guards the fields below.
	token  string
	readAt time.Time
}

func openTokenFile(path string) (*tokenFile, error) {
	token, err := readToken(path)
	if err != nil {
		return nil, err
	}
	return &tokenFile{path: path, token: token, readAt: time.Now()}, nil
}

func (f *tokenFile) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if time.Since(f.readAt) >= tokenRefreshInterval {
		f.readAt = time.Now()
		// The file may be missing or empty for a moment while it is being replaced.
		if token, err := readToken(f.path); err != nil {
			log.Printf("keeping the previous embag token: %v", err)
		} else {
			f.token = token
		}
	}
	return map[string]string{"authorization": "Bearer " + f.token}, nil
}

// RequireTransportSecurity makes gRPC refuse to send the token in plaintext.
func (f *tokenFile) RequireTransportSecurity() bool { return true }

// readToken returns the first token of a file in the server's format. No error shows the token.
func readToken(path string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for _, line := range strings.Split(strings.TrimPrefix(string(text), "\uFEFF"), "\n") {
		token := strings.TrimSpace(line)
		if token == "" || token[0] == '#' {
			continue
		}
		if strings.IndexFunc(token, func(c rune) bool { return c < '!' || c > '~' }) >= 0 {
			return "", fmt.Errorf("the token in %s must be visible ASCII, without spaces", path)
		}
		return token, nil
	}
	return "", fmt.Errorf("%s holds no token", path)
}
