package cli

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/uber-go/tally/v4"
	"github.com/uber-go/tally/v4/prometheus"
	"go.temporal.io/sdk/client"
	sdktally "go.temporal.io/sdk/contrib/tally"
)

// serveMetrics publishes the SDK's metrics, and the activities' own, for Prometheus.
func serveMetrics(address string, logger *slog.Logger) (client.MetricsHandler, func(), error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, nil, fmt.Errorf("--metrics-address: %w", err)
	}
	reporter := prometheus.NewReporter(prometheus.Options{
		DefaultTimerType: prometheus.HistogramTimerType,
		// In seconds. The default ends at 10, and a shard may take hours.
		DefaultHistogramBuckets: []float64{0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000},
		OnRegisterError:         func(err error) { logger.Warn("Dropping a metric", "error", err) },
	})
	scope, closer := tally.NewRootScope(tally.ScopeOptions{
		CachedReporter: reporter, Separator: prometheus.DefaultSeparator, SanitizeOptions: &sdktally.PrometheusSanitizeOptions,
	}, time.Second)
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", reporter.HTTPHandler())
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // it ends only when it is closed
	logger.Info("Serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	return sdktally.NewMetricsHandler(sdktally.NewPrometheusNamingScope(scope)), func() {
		server.Close()
		closer.Close()
	}, nil
}
