//go:build !noserver

package embedded

import (
	uiserver "github.com/temporalio/ui-server/v2/server"
	uiconfig "github.com/temporalio/ui-server/v2/server/config"
	uioptions "github.com/temporalio/ui-server/v2/server/server_options"
)

func (s *Server) startUI(port int) error {
	port, err := reservePort(port)
	if err != nil {
		return err
	}
	ui := uiserver.NewServer(uioptions.WithConfigProvider(&uiconfig.Config{
		Host:                loopback,
		Port:                port,
		TemporalGRPCAddress: s.Address,
		DefaultNamespace:    Namespace,
		EnableUI:            true,
		DisableNewsFetch:    true,
		HideLogs:            true,
		CORS:                uiconfig.CORS{CookieInsecure: true},
	}))
	go ui.Start() //nolint:errcheck // it ends the process itself when it cannot serve
	s.UIURL = "http://" + address(port)
	s.stops = append(s.stops, ui.Stop)
	return nil
}
