package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.temporal.io/sdk/log"
)

// ClientOptions reads Temporal's standard configuration: temporal.toml and TEMPORAL_*.
// HostPort is empty when no server is configured.
func ClientOptions(profile string) (client.Options, error) {
	options, err := envconfig.LoadClientOptions(envconfig.LoadClientOptionsRequest{ConfigFileProfile: profile})
	if err != nil {
		return options, fmt.Errorf("reading Temporal's configuration: %w", err)
	}
	return options, nil
}

// Dial connects to Temporal, by default on this machine.
func Dial(ctx context.Context, options client.Options, logger *slog.Logger) (client.Client, error) {
	options.Logger = log.NewStructuredLogger(logger)
	if options.HostPort == "" {
		options.HostPort = client.DefaultHostPort
	}
	if name, _, _ := net.SplitHostPort(options.HostPort); name == "localhost" || net.ParseIP(name).IsLoopback() {
		options.ConnectionOptions.GrpcCompression = &client.GrpcCompressionNone{} // it would cost both ends time, and save nothing
	}
	c, err := client.DialContext(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("cannot reach Temporal at %s: %w", options.HostPort, err)
	}
	return c, nil
}

// DialPatiently is [Dial] for a server that may have only just been started.
func DialPatiently(ctx context.Context, options client.Options, logger *slog.Logger) (client.Client, error) {
	const patience = 10 * time.Second
	for deadline := time.Now().Add(patience); ; time.Sleep(250 * time.Millisecond) {
		c, err := Dial(ctx, options, logger)
		if _, down := errors.AsType[*serviceerror.Unavailable](err); !down || ctx.Err() != nil || time.Now().After(deadline) {
			return c, err
		}
	}
}
