package storage

import (
	"context"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// A setting is known by several names: the provider's own environment variables and official Lance's.
type setting []string

var (
	allowHTTP  = setting{"AWS_ALLOW_HTTP", "AZURE_STORAGE_ALLOW_HTTP", "AZURE_STORAGE_USE_HTTP", "AZURE_ALLOW_HTTP"}
	maxRetries = setting{"OBJECT_STORE_CLIENT_MAX_RETRIES"}

	settingPrefixes = []string{"AWS_", "AZURE_STORAGE_", "AZURE_", "GOOGLE_", "STORAGE_", "OBJECT_STORE_"}
)

const defaultMaxRetries = 10

type optionsKey struct{}

// WithOptions returns a context in which [Open] prefers these options to the environment. Keys are
// the environment's names in any case, with or without the provider's prefix, as in official
// Lance's storage options: "aws_endpoint" or "endpoint". Open refuses an unknown key.
func WithOptions(ctx context.Context, options map[string]string) context.Context {
	if len(options) == 0 {
		return ctx
	}
	return context.WithValue(ctx, optionsKey{}, maps.Clone(options))
}

// settings is the configuration as it was when a store was opened.
type settings struct {
	options, environment map[string]string
}

func loadSettings(ctx context.Context) (settings, error) {
	s := settings{map[string]string{}, map[string]string{}}
	for _, entry := range os.Environ() {
		if slices.ContainsFunc(settingPrefixes, func(prefix string) bool { return strings.HasPrefix(entry, prefix) }) {
			name, value, _ := strings.Cut(entry, "=")
			s.environment[name] = value
		}
	}
	options, _ := ctx.Value(optionsKey{}).(map[string]string)
	for key, value := range options {
		known := false
		for _, prefix := range append([]string{""}, settingPrefixes...) {
			if name := prefix + strings.ToUpper(key); isSetting(name) {
				s.options[name], known = value, true
			}
		}
		if !known {
			return s, failure.Invalid.Errorf("%q is not a storage option that lanceflow knows", key)
		}
	}
	return s, nil
}

func isSetting(name string) bool {
	contains := func(s setting) bool { return slices.Contains(s, name) }
	for _, cloud := range clouds {
		if slices.ContainsFunc(cloud.settings, contains) {
			return true
		}
	}
	return contains(allowHTTP) || contains(maxRetries)
}

// source returns the options if they give the setting, and else the environment.
func (s settings) source(names setting) map[string]string {
	if slices.ContainsFunc(names, func(name string) bool { return s.options[name] != "" }) {
		return s.options
	}
	return s.environment
}

// get returns the value under the first name that has one.
func (s settings) get(names setting) string {
	source := s.source(names)
	for _, name := range names {
		if value := source[name]; value != "" {
			return value
		}
	}
	return ""
}

// enabled accepts the spellings of true that official Lance does.
func (s settings) enabled(names setting) bool {
	source := s.source(names)
	return slices.ContainsFunc(names, func(name string) bool {
		return slices.Contains([]string{"1", "true", "on", "yes", "y"}, strings.ToLower(source[name]))
	})
}

func (s settings) maxRetries() (int, error) {
	value := s.get(maxRetries)
	if value == "" {
		return defaultMaxRetries, nil
	}
	n, err := strconv.ParseUint(value, 10, 16)
	if err != nil {
		return 0, failure.Invalid.Errorf("%s must be a small whole number, not %q", maxRetries[0], value)
	}
	return int(n), nil
}

// endpoint returns a custom endpoint, or "". Its names must agree, because
// releases of official Lance differ in which one they prefer.
func (s settings) endpoint(names setting) (string, error) {
	var endpoint, endpointName string
	for _, name := range names {
		switch value := strings.TrimRight(s.source(names)[name], "/"); {
		case value == "":
		case endpoint == "":
			endpoint, endpointName = value, name
		case value != endpoint:
			return "", failure.Invalid.Errorf("%s and %s name different endpoints: unset one", endpointName, name)
		}
	}
	if endpoint == "" {
		return "", nil
	}
	return endpoint, s.checkEndpoint(endpointName, endpoint)
}

// checkEndpoint does not show the value, which may hold a secret.
func (s settings) checkEndpoint(name, endpoint string) error {
	u, err := url.Parse(endpoint)
	switch {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery != "":
		return failure.Invalid.Errorf("%s must be an https:// or http:// URL without user info or a query", name)
	case u.Scheme == "http" && !s.enabled(allowHTTP):
		remedy := "AWS_ALLOW_HTTP"
		if strings.HasPrefix(name, "AZURE_") {
			remedy = "AZURE_ALLOW_HTTP"
		}
		return failure.Invalid.Errorf("%s is not encrypted: set %s=true to allow http://, as official Lance requires", name, remedy)
	}
	return nil
}
