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
	// OnFault is required. It hears that the database or the file descriptors have failed for some seconds,
	// which the server may get over once the cause is gone, or of a fatal failure, which it will not.
	OnFault func(err error, fatal bool)
}

// Server is a running server.
type Server struct {
	// Address is the frontend's host and port.
	Address string
	// UIURL is empty without a Web UI.
	UIURL string

	health *health
	stops  []func()
}

// Fault returns the server's latest failure, if it is fatal or recent. It may explain why a call failed.
func (s *Server) Fault() error { return s.health.recent() }

// Stop shuts the server down.
func (s *Server) Stop() {
	for i := len(s.stops) - 1; i >= 0; i-- {
		s.stops[i]()
	}
}
