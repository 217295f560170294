//go:build !noserver

package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"go.temporal.io/server/common/authorization"
	"go.temporal.io/server/common/cluster"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/dynamicconfig"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/metrics"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/common/testing/freeport"
	"go.temporal.io/server/schema/sqlite"
	"go.temporal.io/server/temporal"
)

const (
	loopback    = "127.0.0.1"
	clusterName = "active"
	// startDescriptors is what starting takes. Parts of Temporal panic when they find none.
	startDescriptors = 16
)

// Start returns once the server accepts calls.
func Start(options Options) (*Server, error) {
	if err := requireDescriptors(startDescriptors); err != nil {
		return nil, err
	}
	ports := map[primitives.ServiceName]int{}
	for service, wanted := range map[primitives.ServiceName]int{
		primitives.FrontendService: options.Port, primitives.HistoryService: 0, primitives.MatchingService: 0, primitives.WorkerService: 0,
	} {
		port, err := reservePort(wanted)
		if err != nil {
			return nil, err
		}
		ports[service] = port
	}
	h := &health{path: options.Database, report: options.OnFault}
	s, err := start(options, ports, h)
	if err != nil {
		return nil, cmp.Or(h.databaseError(err.Error()), h.recent(), err)
	}
	watching, stop := context.WithCancel(context.Background())
	go h.watchDescriptors(watching)
	s.stops = append(s.stops, stop)
	return s, nil
}

func start(options Options, ports map[primitives.ServiceName]int, h *health) (*Server, error) {
	database, err := prepareDatabase(options)
	if err != nil {
		return nil, fmt.Errorf("preparing %s: %w", options.Database, err)
	}

	services := []string{string(primitives.FrontendService), string(primitives.HistoryService), string(primitives.MatchingService)}
	if !options.Disposable {
		services = append(services, string(primitives.WorkerService))
	}
	// Static hosts keep a restart from waiting for the last process's membership to expire.
	hosts := map[primitives.ServiceName]static.Hosts{}
	for service, port := range ports {
		hosts[service] = static.SingleLocalHost(address(port))
	}
	server, err := temporal.NewServer(
		temporal.WithConfig(serverConfig(database, ports)),
		temporal.ForServices(services),
		temporal.WithStaticHosts(hosts),
		temporal.WithLogger(newHealthLogger(h)),
		temporal.WithCustomMetricsHandler(metrics.NoopMetricsHandler),
		temporal.WithAuthorizer(authorization.NewNoopAuthorizer()),
		temporal.WithClaimMapper(func(*config.Config) authorization.ClaimMapper { return authorization.NewNoopClaimMapper() }),
		temporal.WithDynamicConfigClient(tuning(options)),
	)
	// A service whose port was taken has only logged that, and would crash as it starts.
	if err = cmp.Or(err, h.recent()); err == nil {
		err = server.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting Temporal on %s: %w", options.Database, err)
	}
	s := &Server{Address: address(ports[primitives.FrontendService]), health: h, stops: []func(){func() { _ = server.Stop() }}}
	if options.UI {
		if err := s.startUI(options.UIPort); err != nil {
			s.Stop()
			return nil, err
		}
	}
	return s, nil
}

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

// reservePort checks a port first, because the servers report a taken one by crashing.
func reservePort(port int) (int, error) {
	if port == 0 {
		return freeport.MustGetFreePort(), nil
	}
	listener, err := net.Listen("tcp", address(port))
	if err != nil {
		return 0, fmt.Errorf("port %d is not available: %w", port, err)
	}
	return port, listener.Close()
}

func sqlConfig(path, journal, synchronous string) *config.SQL {
	return &config.SQL{
		PluginName: sqliteplugin.PluginName,
		// The plugin puts the name in a URI.
		DatabaseName:      (&url.URL{Path: path}).EscapedPath(),
		ConnectAttributes: map[string]string{"mode": "rwc", "journal_mode": journal, "synchronous": synchronous},
	}
}

func prepareDatabase(options Options) (*config.SQL, error) {
	path, err := filepath.Abs(options.Database)
	if err != nil {
		return nil, err
	}
	database := sqlConfig(path, "wal", "normal")
	if options.Disposable {
		database = sqlConfig(path, "wal", "off")
	} else if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return database, err
	}

	// The schema is built under another name, so that a crash leaves no half of it.
	building := path + ".new"
	for _, stale := range []string{building, path, path + "-wal", path + "-shm"} {
		if err := os.Remove(stale); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	setup := sqlConfig(building, "off", database.ConnectAttributes["synchronous"])
	if err := createSchema(setup, options.Disposable); err != nil {
		return nil, err
	}
	namespace, err := sqlite.NewNamespaceConfig(clusterName, Namespace, false, nil)
	if err != nil {
		return nil, err
	}
	if err := sqlite.CreateNamespaces(setup, namespace); err != nil {
		return nil, err
	}
	return database, os.Rename(building, path)
}

func serverConfig(database *config.SQL, ports map[primitives.ServiceName]int) *config.Config {
	frontend := address(ports[primitives.FrontendService])
	services := map[string]config.Service{}
	for service, port := range ports {
		services[string(service)] = config.Service{RPC: config.RPC{GRPCPort: port, BindOnIP: loopback}}
	}
	return &config.Config{
		Global: config.Global{Membership: config.Membership{BroadcastAddress: loopback}},
		Persistence: config.Persistence{
			DefaultStore: "sqlite", VisibilityStore: "sqlite", NumHistoryShards: 1,
			DataStores: map[string]config.DataStore{"sqlite": {SQL: database}},
		},
		ClusterMetadata: &cluster.Config{
			FailoverVersionIncrement: 10, MasterClusterName: clusterName, CurrentClusterName: clusterName,
			ClusterInformation: map[string]cluster.ClusterInformation{clusterName: {Enabled: true, InitialFailoverVersion: 1, RPCAddress: frontend}},
		},
		DCRedirectionPolicy: config.DCRedirectionPolicy{Policy: "noop"},
		Services:            services,
		PublicClient:        config.PublicClient{HostPort: frontend},
	}
}

func tuning(options Options) dynamicconfig.StaticClient {
	return dynamicconfig.StaticClient{
		// The version check calls out to the internet.
		dynamicconfig.EnableServerVersionCheck.Key(): false,
		// Without the worker service, history must end a closed workflow's children itself.
		dynamicconfig.EnableParentClosePolicyWorker.Key(): !options.Disposable,
		// The defaults suit a cluster, and would delay each step here. The timers' time shift must stay at its second:
		// each wake-up scans the queue's backlog and adds a slice to read, so with less it never catches up once it is behind.
		dynamicconfig.TransferProcessorMaxPollRPS.Key():         1000,
		dynamicconfig.MatchingNumTaskqueueReadPartitions.Key():  1,
		dynamicconfig.MatchingNumTaskqueueWritePartitions.Key(): 1,
		dynamicconfig.EnableActivityEagerExecution.Key():        true,
		// Each new task makes a queue pass over the finished ones that it has not yet dropped, by default 30 s of them.
		dynamicconfig.TransferProcessorUpdateAckInterval.Key():   time.Second,
		dynamicconfig.TimerProcessorUpdateAckInterval.Key():      time.Second,
		dynamicconfig.VisibilityProcessorUpdateAckInterval.Key(): time.Second,
		// Every shard leaves timers. In batches of 100 the queue falls behind them, and each of its reads scans the backlog.
		dynamicconfig.TimerTaskBatchSize.Key(): 2000,
		// A second reader would shield other namespaces from a busy one. Here it takes whatever second of timers was read
		// three times, gets what the first leaves of their rate, and falls minutes behind: timeouts come late, and every
		// read scans the rows that it keeps from being deleted.
		dynamicconfig.TimerQueueMaxReaderCount.Key():         1,
		dynamicconfig.QueueReaderStuckCriticalAttempts.Key(): 0,
		// A cluster's thousands of idle goroutines and its health windows would cost memory, and time in every collection.
		dynamicconfig.TimerProcessorSchedulerWorkerCount.Key():                  16,
		dynamicconfig.TransferProcessorSchedulerWorkerCount.Key():               32,
		dynamicconfig.VisibilityProcessorSchedulerWorkerCount.Key():             4,
		dynamicconfig.MemoryTimerProcessorSchedulerWorkerCount.Key():            4,
		dynamicconfig.ReplicationProcessorSchedulerWorkerCount.Key():            1,
		dynamicconfig.ReplicationLowPriorityProcessorSchedulerWorkerCount.Key(): 1,
		dynamicconfig.PersistenceHealthSignalAggregationEnabled.Key():           false,
		dynamicconfig.HistoryHealthSignalMetricsEnabled.Key():                   false,
		dynamicconfig.PersistenceHealthSignalBufferSize.Key():                   100,
	}
}
