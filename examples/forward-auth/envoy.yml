# Beside `weirlock serve --forward-auth envoy`. See docs/how-to/use-forward-auth.md.
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 8080 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: site
                # Envoy then adds its peer to X-Forwarded-For.
                use_remote_address: true
                # Otherwise /.weirlock/../search would pass for the gate's.
                normalize_path: true
                # Some apps would read Weirlock_Caller as Weirlock-Caller.
                common_http_protocol_options: { headers_with_underscores_action: DROP_HEADER }
                upgrade_configs: [{ upgrade_type: websocket }]
                route_config:
                  virtual_hosts:
                    - name: site
                      domains: ["*"]
                      routes:
                        # The challenge's scripts and answers.
                        - match: { prefix: /.weirlock/ }
                          route: { cluster: weirlock }
                          typed_per_filter_config:
                            envoy.filters.http.ext_authz:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                              disabled: true
                        - match: { prefix: / }
                          route: { cluster: app, timeout: 0s }
                http_filters:
                  # Only the checker may set these, even while it is down.
                  - name: envoy.filters.http.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - remove: weirlock-caller
                          - remove: weirlock-tier
                          - remove: weirlock-risk
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      # To let requests through while the checker is down, make this true.
                      failure_mode_allow: false
                      status_on_error: { code: ServiceUnavailable }
                      allowed_headers:
                        patterns: [{ safe_regex: { regex: ".+" } }]
                      http_service:
                        # A rule with `max_wait` needs a longer timeout.
                        server_uri: { uri: "http://weirlock", cluster: weirlock, timeout: 5s }
                        path_prefix: /check
                        authorization_response:
                          allowed_upstream_headers:
                            patterns: [{ prefix: weirlock- }]
                          allowed_client_headers_on_success:
                            patterns:
                              - prefix: x-ratelimit-
                              - prefix: ratelimit
                              - exact: access-control-expose-headers
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8000 }
    - name: weirlock
      load_assignment:
        cluster_name: weirlock
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 9000 }
