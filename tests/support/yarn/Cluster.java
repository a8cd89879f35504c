import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeEventType;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;

/**
 * A ResourceManager and three NodeManagers on loopback. The argument is the folder for the clients' yarn-site.xml.
 * It obeys `list`, `preempt CONTAINER`, and `lose CONTAINER`, which loses that one's node. It stops when its input ends.
 */
public class Cluster {
  public static void main(String[] args) throws Exception {
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      System.exit(1);
    });
    MiniYARNCluster cluster = new MiniYARNCluster("cluster", 3, 1, 1);
    cluster.init(new YarnConfiguration());
    for (int node = 0; node < 3; node++) {
      Configuration own = cluster.getNodeManager(node).getConfig();
      own.set(YarnConfiguration.NM_ADDRESS, "127.0.0." + (11 + node) + ":0");
    }
    cluster.start();
    cluster.waitForNodeManagersToConnect(60_000);
    Configuration clients = new Configuration(false);
    for (String name : new String[] {YarnConfiguration.RM_ADDRESS, YarnConfiguration.RM_SCHEDULER_ADDRESS}) {
      clients.set(name, cluster.getConfig().get(name));
    }
    try (Writer file = Files.newBufferedWriter(Path.of(args[0], "yarn-site.xml"))) {
      clients.writeXml(file);
    }
    System.out.println("ready");
    RMContext manager = cluster.getResourceManager().getRMContext();
    var scheduler = manager.getScheduler();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      if (line.equals("list")) {
        manager.getRMApps().values().forEach(job -> describe(job.createAndGetApplicationReport(null, true)));
      } else {
        var container = scheduler.getRMContainer(ContainerId.fromString(line.split(" ")[1]));
        if (line.startsWith("preempt")) {
          ((CapacityScheduler) scheduler).killContainer(container);
        } else {
          var event = new RMNodeEvent(container.getNodeId(), RMNodeEventType.EXPIRE);
          manager.getDispatcher().getEventHandler().handle(event);
        }
      }
      System.out.println("ready");
    }
    Runtime.getRuntime().halt(0); // an orderly stop takes most of a minute
  }

  private static void describe(ApplicationReport job) {
    var usage = job.getApplicationResourceUsageReport();
    System.out.printf("%s\t%s\t%s\t%s\t%d\t%d\t%s%n", job.getApplicationId(), job.getName(), job.getQueue(),
        job.getFinalApplicationStatus(), usage.getNumUsedContainers(), usage.getUsedResources().getMemorySize(),
        job.getDiagnostics().replaceAll("\\s", " "));
  }
}
