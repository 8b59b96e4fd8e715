import org.apache.flink.util.Collector;

/** A row for each ten readings in a warning or critical band, and one when the host then leaves it. */
final class Alerts extends PerKey<Alerts.Host> {
    private static final long serialVersionUID = 1L;

    /** Where a host stands. */
    public static final class Host {
        public int band;
        public int streak;
        public boolean isRaised;
    }

    Alerts() {
        super(Host.class);
    }

    @Override
    Host create() {
        return new Host();
    }

    @Override
    void process(Event event, Host host, Collector<Match> out) {
        int band = (event.value >= 50 ? 1 : 0) + (event.value >= 80 ? 1 : 0);
        if (band != host.band) {
            if (host.isRaised) {
                out.collect(Match.of(event.ts, event.ts, event.id, host.band));
            }
            host.band = band;
            host.streak = 0;
            host.isRaised = false;
        }
        if (band > 0 && ++host.streak == 10) {
            host.streak = 0;
            host.isRaised = true;
            out.collect(Match.of(event.ts, event.ts, event.id, event.value));
        }
    }
}
