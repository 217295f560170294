package host

import (
	"context"
	"fmt"
	"log/slog"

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
	c, err := client.DialContext(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("cannot reach Temporal at %s: %w", options.HostPort, err)
	}
	return c, nil
}
