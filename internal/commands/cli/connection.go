package cli

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"

	"github.com/lanceflow/lanceflow/internal/job/host"
)

// connection holds the flags that choose a Temporal server.
type connection struct {
	address, namespace, profile string
}

func (c *connection) register(command *cobra.Command) {
	command.Flags().StringVar(&c.address, "address", "", "Temporal's `HOST:PORT` (default from TEMPORAL_ADDRESS or the profile)")
	command.Flags().StringVar(&c.namespace, "namespace", "", "Temporal namespace (default from TEMPORAL_NAMESPACE or the profile)")
	command.Flags().StringVar(&c.profile, "profile", "", "profile in temporal.toml")
}

// options lays the flags over the standard configuration. HostPort is empty when no server is configured.
func (c *connection) options() (client.Options, error) {
	options, err := host.ClientOptions(c.profile)
	if err != nil {
		return options, usageError{err}
	}
	if c.address != "" {
		options.HostPort = c.address
	}
	if c.namespace != "" {
		options.Namespace = c.namespace
	}
	return options, nil
}

// dialQuietly connects a command that reports for itself.
func dialQuietly(ctx context.Context, options client.Options) (client.Client, error) {
	return host.Dial(ctx, options, slog.New(slog.DiscardHandler))
}

// refuseFlags keeps flags that do not apply from being silently ignored.
func refuseFlags(command *cobra.Command, reason string, names ...string) error {
	for _, name := range names {
		if command.Flags().Changed(name) {
			return usagef("--%s %s", name, reason)
		}
	}
	return nil
}
