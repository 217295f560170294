//go:build noserver

package embedded

import "errors"

// Start fails, since this build has no server.
func Start(Options) (*Server, error) {
	return nil, errors.New("this build of lanceflow has no embedded Temporal server: pass --address or set TEMPORAL_ADDRESS")
}
