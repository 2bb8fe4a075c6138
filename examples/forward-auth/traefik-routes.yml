# The dynamic configuration that traefik.yml names.
http:
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [weirlock]
      service: app
    # The challenge's scripts and answers. It must outrank every router of the site.
    weirlock-gate:
      rule: PathPrefix(`/.weirlock/`)
      priority: 10000
      service: weirlock

  middlewares:
    weirlock:
      chain:
        middlewares: [weirlock-strip, weirlock-check]
    # A balancer passes these on from clients, and `trustForwardHeader` would believe them.
    weirlock-strip:
      headers:
        customRequestHeaders:
          X-Forwarded-Method: ""
          X-Forwarded-Uri: ""
          X-Forwarded-Host: ""
          # Some apps would read these as the checker's.
          Weirlock_Caller: ""
          Weirlock_Tier: ""
          Weirlock_Risk: ""
    weirlock-check:
      forwardAuth:
        address: http://127.0.0.1:9000/check
        # Keeps the X-Forwarded-For of the entry point's `trustedIPs`, and of nobody else.
        trustForwardHeader: true
        authResponseHeaders: [Weirlock-Caller, Weirlock-Tier, Weirlock-Risk]
        maxResponseBodySize: 1048576

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8000
    weirlock:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:9000
