/** A row of a workload's CSV file. Public fields let Flink treat it as a POJO. */
public final class Event {
    public long ts;
    public String id;
    public String kind;
    public double value;

    /** Equal texts share one string, whose hash is then worked out only once. */
    static Event parse(String line) {
        String[] cells = line.split(",");
        Event event = new Event();
        event.ts = Long.parseLong(cells[0]);
        event.id = cells[1].intern();
        event.kind = cells[2].intern();
        event.value = Double.parseDouble(cells[3]);
        return event;
    }
}
