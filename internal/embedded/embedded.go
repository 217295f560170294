// Package embedded runs Temporal's own server and Web UI in this process, on loopback, over one
// SQLite file. It calls nothing outside. The build tag noserver leaves both out of the binary.
package embedded

// Namespace is the one namespace that the server has.
const Namespace = "default"

// Options configures a server.
type Options struct {
	// Database is the SQLite file. The caller makes sure that no other process opens it.
	Database string
	// Port is the frontend's. Zero picks a free one.
	Port int
	// UI serves the Web UI on UIPort, or on a free port when that is zero.
	UI     bool
	UIPort int
	// Disposable suits one local run, whose truth lies in its ledger: the database starts empty and
	// is not synced, and the service behind schedules, which delays shutdown by a second, is left out.
	Disposable bool
}

// Server is a running server.
type Server struct {
	// Address is the frontend's host and port.
	Address string
	// UIURL is empty without a Web UI.
	UIURL string

	stops []func()
}

// Stop shuts the server down.
func (s *Server) Stop() {
	for i := len(s.stops) - 1; i >= 0; i-- {
		s.stops[i]()
	}
}
