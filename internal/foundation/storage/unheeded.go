package storage

import (
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

// The variables of official Lance that have no effect here, without their provider's prefix.
var (
	unheededByAll = strings.Fields(`ALLOW_INVALID_CERTIFICATES CONNECT_TIMEOUT DEFAULT_CONTENT_TYPE HTTP1_ONLY HTTP2_ONLY HTTP2_KEEP_ALIVE_INTERVAL
		HTTP2_KEEP_ALIVE_TIMEOUT HTTP2_KEEP_ALIVE_WHILE_IDLE HTTP2_MAX_FRAME_SIZE POOL_IDLE_TIMEOUT POOL_MAX_IDLE_PER_HOST PROXY_URL
		PROXY_CA_CERTIFICATE PROXY_EXCLUDES RANDOMIZE_ADDRESSES READ_TIMEOUT TIMEOUT USER_AGENT`)
	unheededBy = map[string]struct{ prefix, names string }{
		location.S3:  {"AWS_", "CONDITIONAL_PUT COPY_IF_NOT_EXISTS IMDSV1_FALLBACK METADATA_ENDPOINT UNSIGNED_PAYLOAD"},
		location.GCS: {"GOOGLE_", ""},
		location.Azure: {"AZURE_", `CREDENTIAL_TYPE FABRIC_CLUSTER_IDENTIFIER FABRIC_SESSION_TOKEN FABRIC_TOKEN_SERVICE_URL FABRIC_WORKLOAD_HOST IDENTITY_ENDPOINT
			MSI_ENDPOINT MSI_RESOURCE_ID OBJECT_ID STORAGE_AUTHORITY_HOST STORAGE_ENCRYPTION_KEY USE_AZURE_CLI USE_FABRIC_ENDPOINT`},
	}
)

// warnings names what is set for a provider in vain. It shows no value, which may be a secret.
func (s settings) warnings(scheme string) (warnings []string) {
	provider := unheededBy[scheme]
	names := []string{"OBJECT_STORE_CLIENT_RETRY_TIMEOUT"}
	for _, name := range slices.Concat(strings.Fields(provider.names), unheededByAll) {
		names = append(names, provider.prefix+name)
	}
	for _, name := range names {
		if s.environment[name] != "" {
			warnings = append(warnings, name+" is a setting of official Lance that has no effect on lanceflow")
		}
	}
	if scheme == location.S3 && s.get(s3CustomerKey) != "" && s.get(s3Encryption) != customerEncryption {
		warnings = append(warnings, s3CustomerKey[0]+" has no effect without "+s3Encryption[0]+"="+customerEncryption+", as in official Lance")
	}
	if scheme == location.S3 && s.enabled(setting{"AWS_S3_EXPRESS"}) {
		warnings = append(warnings, "AWS_S3_EXPRESS has no effect on lanceflow, which knows a directory bucket by its name")
	}
	return warnings
}
